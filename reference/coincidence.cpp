// The symbols are those of docs/internals/envelope.md.
//
// Equal numbers round alike, so their errors do not average out. Integer inputs put the scores on a
// lattice, a tiny scale flattens P, and `-init=tf` repeats itself. On usual inputs these terms are
// negligible.
//
//   same(x) = min(1, 1 / (2 sqrt(pi) x))
//       the chance that two integers of deviation x are equal
//   flat(v) = exp(-(pi / u)^2 v / 2)           what is left of a rounding error in the mean over
//                                              P whose scores have the variance v
//   vS      = c^2 d mean(Q^2) mean(K^2)
//   flatB   = flat(vS), or flat(vS / n) where Q and K are integers; a row sees n keys
//   wave(n) = max(n - 3, 0) min(1, u / (|c| |Q| |K|)) / 2
//   vK      = min(var(K), 2 mean(abs(K))^2)    by column, over a row's keys
//   lost    = c (|sum(kept lostdS)| + |sum(dropped lostdS)|)
//
//   vdQ += (lost / 4)^2 (mean(K)^2 + Q^2 vK^2 / rowsum(Q^2 vK))      in fp16
//   vdV *= 1 + 2 flatB
//   vdQ *= 1 + n same(|Q|) same(|dO|) Q^2 / |Q|^2      where Q, K, V and dO are integers
//   vO, vdQ  *= 1 + wave(n)                            where the rows of V span a plane
//   vdK, vdV *= 1 + wave(queries of a key)             where those of dO do
//
// - A flat row rounds as one number does, which scales every output. If that number is a tie, as
//   1 / 255 is in bf16, dV has three times its variance.
// - On a fine lattice only the rows' sums tell backward's P apart, and those vary n times less.
// - dS has few values on integers. Keys that share one agree along q, so their errors add up in dQ.
// - Subnormal dS of light keys round alike. By a tie the score decides their side, so errors add up
//   along q.
// - In a wave, P's error and the V or dO that it meets follow one phase, so their products add up.
#include "reference/coincidence.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "reference/column_sums.hpp"
#include "reference/structure.hpp"

namespace fmha::reference {
namespace {

// Scaled to 8 bits, integers are only near a lattice, but they still take few values.
bool is_integral(const Tensor& x) { return holds_integers(x, x.roundoff); }

// Q and K are not asked: RoPE turns them out of their plane, and the scores still follow the wave.
bool is_wave(const Tensor& x) { return spans_a_plane(x, x.roundoff > 0); }

bool on_lattice(const Setup& setup) {
  return setup.q.columns > 0 && is_integral(setup.q) && is_integral(setup.k);
}

template <class Length>
double mean_energy(const Tensor& x, Length length_of_row) {
  double sum = 0;
  double count = 0;
  for (Index n = 0; n < x.row_count(); ++n) {
    if (!x.uses(n)) continue;
    sum += square(length_of_row(n));
    ++count;
  }
  return count > 0 ? sum / count : 0;
}

double mean_query_energy(const Setup& setup) {
  return mean_energy(setup.q, [&](Index n) { return setup.query_lengths[n]; });
}

double mean_key_energy(const Setup& setup) {
  return mean_energy(setup.k, [&](Index n) { return setup.keys[n].length; });
}

// Of a scaled product, if the elements are independent and have no mean.
double score_variance(const Setup& setup) {
  return square(setup.envelope.scale) * mean_query_energy(setup) * mean_key_energy(setup) /
         static_cast<double>(std::max<Index>(setup.q.columns, 1));
}

// A rounding error repeats every 2 u or sooner. This much of it is left in the mean over numbers
// whose logarithms have `variance`.
double left_in_mean(const Setup& setup, double variance) {
  if (std::isnan(variance)) return 0;
  return std::exp(-variance * square(std::numbers::pi / setup.envelope.unit_roundoff) / 2);
}

// The chance that two products of a row with random integers are equal.
double chance_of_equal(double energy) {
  return at_most(0.5 / std::sqrt(std::numbers::pi * energy), 1.0);
}

double energy_of(const Tensor& x, Index n, std::vector<double>& row) {
  row.resize(x.columns);
  x.read_row(n, {0, x.columns}, row.data());
  return square(x.scale) * std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
}

void add_variance(float& sigma, double share) { sigma = to_sigma(square(sigma) * (1 + share)); }

void add_row_variance(Expected& x, Index n, double share) {
  for (Index c = 0; c < x.columns; ++c) add_variance(x.sigma[n * x.columns + c], share);
}

void add_variance(Expected& x, const Tensor& like, double share) {
  if (share == 0) return;
  for (Index n = 0; n < like.row_count(); ++n) {
    if (like.uses(n)) add_row_variance(x, n, share);
  }
}

// Calls visit(row of Q, number of keys that it sees).
template <class Visit>
void for_each_query(const Setup& setup, Visit visit) {
  for (Index n = 0; n < setup.q.row_count(); ++n) {
    if (setup.q.uses(n)) visit(n, setup.counts.keys[n]);
  }
}

// The variance that errors in step with a wave add to a sum, as a share of its own. The more
// roundings the scores swing through, the less of the errors lies at any one frequency.
double resonance(const Setup& setup, Index terms, double lengths) {
  const double u = setup.envelope.unit_roundoff;
  const double swing = std::abs(setup.envelope.scale) * lengths;
  const auto beyond_chance = static_cast<double>(std::max<Index>(terms + 1 - kLeastForPlane, 0));
  return beyond_chance * u / (2 * std::max(u, swing));
}

}  // namespace

double lattice_leeway(const Setup& setup) {
  if (!on_lattice(setup)) return 0;
  // The chance that two weights, drawn by their squares, are the same number. Either the softmax
  // or the products' own spread decides how many values matter.
  const double steep = std::tanh(std::abs(setup.envelope.scale) / (setup.q.scale * setup.k.scale));
  const double narrow = chance_of_equal(static_cast<double>(setup.q.columns));
  return setup.envelope.unit_roundoff * std::sqrt(std::max(steep, narrow));
}

double flatness(const Setup& setup) { return left_in_mean(setup, score_variance(setup)); }

// A lattice's step can be a whole number of roundings. Then only the rows' sums set weights apart.
double normalised_flatness(const Setup& setup, Index keys) {
  const Index averaged = on_lattice(setup) ? std::max<Index>(keys, 1) : 1;
  return left_in_mean(setup, score_variance(setup) / static_cast<double>(averaged));
}

void allow_for_ties(const Setup& setup, double flatness, Expected& dv) {
  add_variance(dv, setup.v, 2 * flatness);
}

void allow_for_repeats(const Setup& setup, Expected& dq) {
  if (!on_lattice(setup) || !is_integral(setup.v) || !is_integral(setup.d_o)) return;
  std::vector<double> q;
  std::vector<double> d_o;
  for_each_query(setup, [&](Index n, Index keys) {
    const double energy = energy_of(setup.q, n, q);
    if (energy == 0) return;
    const double repeats = static_cast<double>(keys) * chance_of_equal(energy) *
                           chance_of_equal(energy_of(setup.d_o, n, d_o));
    for (Index c = 0; c < dq.columns; ++c) {
      add_variance(dq.sigma[n * dq.columns + c], repeats * square(q[c] * setup.q.scale) / energy);
    }
  });
}

void allow_for_lost_ds(const Setup& setup, std::span<const LostDs> lost, Expected& dq) {
  if (setup.envelope.underflow <= FLT_MIN) return;
  const double unit = kShareOfBound * std::sqrt(setup.envelope.ds_unit);
  const Tensor& q = setup.q;
  for_each_sum(setup, Axis::kQueries, setup.k, [&](Index n, Index keys, auto k) {
    const double size = unit * (std::abs(lost[n].kept) + std::abs(lost[n].dropped));
    if (size == 0) return;
    const auto count = static_cast<double>(keys);
    // Among the light keys. The bound leaves out a column that only marks a few heavy ones.
    const auto variance = [&](Index c) {
      return at_most(at_least(k[c].squares / count - square(k[c].values / count), 0.0),
                     2 * square(k[c].magnitudes / count));
    };
    // A column's share of the scores' variance.
    const auto share = [&, row = q.row(n)](Index c) {
      return square(decode(q.element, row[c * q.input.column_stride])) * variance(c);
    };
    double all = DBL_MIN;
    for (Index c = 0; c < dq.columns; ++c) all += share(c);
    for (Index c = 0; c < dq.columns; ++c) {
      const double in_step = square(k[c].values / count) + variance(c) * (share(c) / all);
      float& sigma = dq.sigma[n * dq.columns + c];
      sigma = to_sigma(square(sigma) + square(size) * in_step);
    }
  });
}

void allow_for_waves_of_keys(const Setup& setup, Expected& by_query) {
  if (!is_wave(setup.v)) return;
  const double key_length = std::sqrt(mean_key_energy(setup));
  for_each_query(setup, [&](Index n, Index keys) {
    add_row_variance(by_query, n, resonance(setup, keys, setup.query_lengths[n] * key_length));
  });
}

void allow_for_waves_of_queries(const Setup& setup, Index queries, Expected& by_key) {
  if (!is_wave(setup.d_o)) return;
  const double lengths = std::sqrt(mean_query_energy(setup) * mean_key_energy(setup));
  add_variance(by_key, setup.k, resonance(setup, queries, lengths));
}

}  // namespace fmha::reference
