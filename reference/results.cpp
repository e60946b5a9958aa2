#include "reference/results.hpp"

#include <algorithm>
#include <numbers>
#include <utility>

#include "reference/coincidence.hpp"
#include "reference/eight_bit/model.hpp"
#include "reference/format.hpp"
#include "reference/pages.hpp"
#include "reference/sinks.hpp"

namespace fmha::reference {
namespace {

void allocate(Expected& x, const Tensor& like, Index columns) {
  x.batch = like.batch;
  x.heads = like.heads;
  x.rows = like.rows;
  x.columns = columns;
  x.value = std::make_unique_for_overwrite<double[]>(like.row_count() * columns);
  x.sigma = std::make_unique_for_overwrite<float[]>(like.row_count() * columns);
  prefer_huge_pages(x.value.get(), like.row_count() * columns * sizeof(double));
  prefer_huge_pages(x.sigma.get(), like.row_count() * columns * sizeof(float));
}

template <class Visit>
void for_each_row(const Expected& x, Visit visit) {
  const Index rows = x.batch * x.heads * x.rows;
#pragma omp parallel for if (rows * x.columns > kParallelElements)
  for (Index n = 0; n < rows; ++n) visit(n);
}

void clear_row(Expected& x, Index n, float sigma) {
  std::fill_n(x.value.get() + n * x.columns, x.columns, 0.0);
  std::fill_n(x.sigma.get() + n * x.columns, x.columns, sigma);
}

void blank_padding(Expected& x, const Tensor& like) {
  if (like.used_rows == nullptr) return;
  for_each_row(x, [&](Index n) {
    if (!like.uses(n)) clear_row(x, n, INFINITY);
  });
}

// Adds an error of share(n) times each element of row n.
template <class Share>
void widen(Expected& x, const Tensor& like, Share share) {
  for_each_row(x, [&](Index n) {
    if (!like.uses(n)) return;
    const auto part = at_most<double>(share(n), 1);
    for (Index at = n * x.columns; at < (n + 1) * x.columns; ++at) {
      x.sigma[at] = to_sigma(square(x.sigma[at]) + square(part * x.value[at]));
    }
  });
}

// Adds a row of V of the usual length, at the row's unsure weight.
void allow_for_lost_scores(const Setup& setup, Forward& result) {
  Expected& o = result.o;
  for_each_row(o, [&](Index n) {
    const double weight = setup.q.uses(n) ? unsure_weight(setup, result, n) : 0;
    if (weight == 0) return;
    const double variance =
        square(weight) * result.value_energy[n] / static_cast<double>(o.columns);
    for (Index at = n * o.columns; at < (n + 1) * o.columns; ++at) {
      o.sigma[at] = to_sigma(square(o.sigma[at]) + variance);
    }
  });
}

// The mean row error over some rows. As in gain, a row counts less the less is known of it.
class TypicalError {
 public:
  TypicalError(const Setup& setup, const Forward& forward) : setup_(setup), forward_(forward) {}

  void add(Range rows) {
    for (Index n = rows.begin; n < rows.end; ++n) {
      if (!setup_.q.uses(n) || !sees_a_key(forward_, n)) continue;
      const double weight = 1 / (setup_.envelope.rounding + square(forward_.row_error[n]));
      weights_ += weight;
      errors_ += weight * forward_.row_error[n];
    }
  }

  double mean() const { return weights_ > 0 ? errors_ / weights_ : 0; }

 private:
  const Setup& setup_;
  const Forward& forward_;
  double weights_ = 0, errors_ = 0;
};

// For each row of K, that of the queries in its sequence and group.
std::vector<double> typical_errors_by_key(const Setup& setup, const Forward& forward) {
  const Layout& layout = setup.layout;
  std::vector<double> errors(setup.k.row_count());
  for (const Strip& strip : layout.strips(Axis::kKeys, setup.k.rows)) {
    for (Index n = 0; n < setup.k.heads; ++n) {
      const Head first = layout.head(Axis::kKeys, strip.sequence, n);
      TypicalError error(setup, forward);
      for (Index member = 0; member < layout.group(); ++member) {
        error.add(layout.member(first, member).query_rows({0, first.visibility.s}));
      }
      std::fill_n(errors.begin() + first.first_key, strip.range.size(), error.mean());
    }
  }
  return errors;
}

// The share by which errors of the scores that all have one sign can scale a whole tensor.
// Errors of the products alone nearly cancel in forward, but not against a sink, nor against the
// LSE that backward gets.
double score_leeway(const Setup& setup, const Forward& forward, Passes passes) {
  if (!setup.alters_scores && !setup.has_sinks && passes == Passes::kForward) return 0;
  TypicalError error(setup, forward);
  error.add({0, setup.q.row_count()});
  if (!setup.alters_scores) return error.mean();
  return 2 * (error.mean() + (setup.envelope.cap > 0 ? kTanhError : 0));
}

// The relative error of dropout's factor in 16 bits. A row's top weight is often exactly 1, so
// every row can repeat it. The 8-bit model has its own term.
double rescale_error(const Setup& setup) {
  if (setup.has_8_bits()) return 0;
  const double rescale = setup.layout.dropout().rescale;
  return format_of(setup.q.element).nearest(rescale) / rescale - 1;
}

void set_leeway(const Setup& setup, Expected& x, double either_way, Index terms) {
  x.growth = either_way + std::max(rescale_error(setup), 0.0);
  x.shrinkage = either_way + std::max(-rescale_error(setup), 0.0) + truncation(terms);
}

// A kernel may round either part before it adds them, and then rounds the sum.
void add_dv_into_dk(const Setup& setup, Backward& result) {
  Expected& dk = result.dk;
  const Expected dv = std::exchange(result.dv, {});
  for_each_row(dk, [&](Index n) {
    for (Index c = 0; setup.k.uses(n) && c < dv.columns; ++c) {
      const Index to = n * dk.columns + c, from = n * dv.columns + c;
      dk.value[to] += dv.value[from];
      dk.sigma[to] = to_sigma(square(dk.sigma[to]) + square(dv.sigma[from]) +
                              setup.envelope.last_rounding * square(dk.value[to]));
    }
  });
  dk.growth = std::max(dk.growth, dv.growth);
  dk.shrinkage = std::max(dk.shrinkage, dv.shrinkage);
}

}  // namespace

Forward allocate_forward(const Setup& setup) {
  Forward result;
  allocate(result.o, setup.q, setup.v.columns);
  allocate(result.lse, setup.q, 1);
  result.value_energy = std::make_unique<double[]>(setup.q.row_count());
  result.lse_rest = std::make_unique<double[]>(setup.q.row_count());
  result.key_share = std::make_unique<double[]>(setup.q.row_count());
  result.coherence = std::make_unique<float[]>(setup.q.row_count());
  result.top_weight = std::make_unique<float[]>(setup.q.row_count());
  result.row_error = std::make_unique<float[]>(setup.q.row_count());
  return result;
}

Backward allocate_backward(const Setup& setup) {
  Backward result;
  allocate(result.dq, setup.q, setup.q.columns);
  allocate(result.dk, setup.k, setup.k.columns);
  allocate(result.dv, setup.v, setup.v.columns);
  if (setup.wants_dbias) {
    allocate(result.dbias, setup.q, setup.bias.columns);
    for_each_row(result.dbias, [&](Index n) { clear_row(result.dbias, n, FLT_MIN); });
  }
  return result;
}

ScatteredSums::ScatteredSums(const Setup& setup, Backward& result)
    : dk_common(setup.k.element_count()), dv_common(setup.v.element_count()) {
  for (Expected* x : {&result.dk, &result.dv}) {
    for_each_row(*x, [&](Index n) { clear_row(*x, n, 0); });
  }
}

// No query head has a share of its own to round: a list's products sum over the group.
void ScatteredSums::finish(const Setup& setup, Backward& result) const {
  constexpr Index kRows = 64;
  const std::vector<Strip> strips = setup.layout.strips(Axis::kKeys, kRows);
  Expected &dk = result.dk, &dv = result.dv;
#pragma omp parallel for if (setup.k.element_count() > kParallelElements)
  for (Index n = 0; n < std::ssize(strips) * dk.heads; ++n) {
    const auto [sequence, keys] = strips[n / dk.heads];
    const Head head = setup.layout.head(Axis::kKeys, sequence, n % dk.heads);
    const Range rows = head.key_rows(keys);
    for (Index at = rows.begin * dk.columns; at < rows.end * dk.columns; ++at) {
      dk.sigma[at] = setup.envelope.dk_sigma(head, dk.value[at], dk.sigma[at], dk_common[at], 0);
    }
    for (Index at = rows.begin * dv.columns; at < rows.end * dv.columns; ++at) {
      dv.sigma[at] = setup.envelope.dv_sigma(head, dv.value[at], dv.sigma[at], dv_common[at], 0);
    }
  }
}

void finish_row(const Head& head, Index i, const SoftmaxSums& sums, Forward& forward) {
  // How far below the row's maximum a kernel's offset may lie.
  constexpr double kStaleness = 15 * std::numbers::ln2;

  const RowShares shares(sums, head.sink);
  const bool empty = shares.total == 0;
  const double key_share = empty ? 0 : shares.top * sums.weight / shares.total;
  const double log_sum = std::log(shares.total);
  const double lse = shares.peak + log_sum;
  const double of_scores = sums.error * sums.normaliser();
  const auto of_offset = [&](double size) {
    return square(2 * kFloatRounding) * (square(size) + square(log_sum + kStaleness));
  };
  const double variance =
      square(key_share * of_scores) + of_offset(lse) + square(truncation(head.visibility.s_k));
  const double shared = square(of_scores) + of_offset(std::min(std::abs(lse), kFar));
  const Index row = head.query_row(i);
  forward.lse.value[row] = lse;
  forward.lse_rest[row] = empty ? 0 : log_sum - (lse - shares.peak);
  forward.lse.sigma[row] = to_sigma(empty ? 0 : variance);
  forward.row_error[row] = sums.weight == 0 ? 0 : to_sigma(shared);
  forward.key_share[row] = key_share;
  forward.value_energy[row] = key_share * sums.value_energy * sums.normaliser();
  forward.top_weight[row] = static_cast<float>(sums.normaliser());
  const double wave =
      std::max(std::hypot(sums.waves[0], sums.waves[1]), std::hypot(sums.waves[2], sums.waves[3]));
  forward.coherence[row] = static_cast<float>(std::min(4 * wave * sums.normaliser(), 1.0));
}

bool sees_a_key(const Forward& forward, Index n) {
  return forward.top_weight[n] > 0 && std::isfinite(forward.lse.value[n]);
}

double lse_leeway(const Expected& lse) {
  double along = 0;
  double strength = 0;
  for (Index n = 0; n < lse.batch * lse.heads * lse.rows; ++n) {
    if (!std::isfinite(lse.value[n])) continue;
    along += std::abs(lse.value[n]) / lse.sigma[n];
    strength += square(lse.value[n] / lse.sigma[n]);
  }
  return strength > 0 ? along / strength : 0;
}

void conclude(const Setup& setup, Forward& result) {
  if (setup.has_8_bits()) eight_bit::allow_for_losses(setup, result);
  blank_padding(result.o, setup.q);
  blank_padding(result.lse, setup.q);
  if (!setup.plain || setup.has_sinks) {
    widen(result.o, setup.q, [&, rounded = std::abs(rescale_error(setup))](Index n) {
      const double uncancelled = setup.alters_scores ? 1 : 1 - result.key_share[n];
      return uncancelled * result.row_error[n] + rounded * result.top_weight[n];
    });
    allow_for_lost_scores(setup, result);
  }
  allow_for_waves_of_keys(setup, result.o);
  const double alike =
      std::max(lattice_leeway(setup), setup.envelope.unit_roundoff * flatness(setup));
  set_leeway(setup, result.o, score_leeway(setup, result, Passes::kForward) + alike,
             setup.counts.most_keys);
  result.lse.growth = result.lse.shrinkage = lse_leeway(result.lse);
  if (setup.has_8_bits()) {
    eight_bit::conclude(setup, result);
  } else if (setup.quantisation.narrow_keys) {
    eight_bit::conclude_with_keys(setup, result);
  }
}

void conclude(const Setup& setup, const Forward& forward, std::span<const QueryFacts> facts,
              std::span<const LostDs> lost, Backward& result) {
  if (setup.wants_dsinks) result.dsinks = sink_gradients(setup, forward, facts);
  if (setup.has_8_bits()) {
    eight_bit::allow_for_losses(setup, forward, result);
  } else {
    allow_for_lost_ds(setup, lost, result.dq);
  }
  widen(result.dq, setup.q, [&](Index n) { return forward.row_error[n]; });
  const std::vector<double> errors = typical_errors_by_key(setup, forward);
  for (Expected* x : {&result.dk, &result.dv}) {
    widen(*x, setup.k, [&](Index n) { return errors[n]; });
  }
  const Index keys = setup.counts.most_keys;
  const Index queries = setup.counts.most_queries;
  const double flat = normalised_flatness(setup, keys);
  allow_for_ties(setup, flat, result.dv);
  allow_for_repeats(setup, result.dq);
  allow_for_waves_of_keys(setup, result.dq);
  // A long flat row can have nothing but subnormal weights of 8 bits.
  const double coarsest =
      std::max(setup.envelope.unit_roundoff,
               setup.has_8_bits() ? setup.envelope.underflow * static_cast<double>(keys) : 0);
  // Normalising by a sum of n weights makes a lattice at least n times finer.
  const double alike =
      std::max(lattice_leeway(setup) / std::sqrt(std::max<Index>(keys, 1)), coarsest * flat);
  const double leeway = score_leeway(setup, forward, Passes::kForwardAndBackward) + alike;
  set_leeway(setup, result.dq, leeway, keys);
  for (Expected* x : {&result.dbias, &result.dsinks}) set_leeway(setup, *x, leeway, 0);
  for (Expected* x : {&result.dq, &result.dbias}) blank_padding(*x, setup.q);
  for (Expected* x : {&result.dk, &result.dv}) {
    allow_for_waves_of_queries(setup, queries, *x);
    set_leeway(setup, *x, leeway, queries);
    blank_padding(*x, setup.k);
  }
  if (setup.has_8_bits()) eight_bit::conclude(setup, forward, result);
  if (setup.v_in_k) add_dv_into_dk(setup, result);
}

}  // namespace fmha::reference
