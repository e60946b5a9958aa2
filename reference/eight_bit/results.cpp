#include "reference/column_sums.hpp"
#include "reference/eight_bit/model.hpp"
#include "reference/format.hpp"

namespace fmha::reference::eight_bit {
namespace {

constexpr double kSummedKeys = 128;  // by one product, before its sum joins the others

// The errors of one row of an output that are not in its sigma yet.
struct RowErrors {
  double relative = 0, absolute = 0;
  double lost_weight = 0;    // the most that underflow takes from a weight, on average
  double coherence = 1;      // how far the weights round alike
  double summed = HUGE_VAL;  // the most terms that one short sum takes
};

// A short accumulator takes up to eps of itself from every term, always towards 0. Only the terms
// whose signs do not cancel count. `sigma` tells the size of a sum whose signs all do.
double accumulation_loss(const Envelope& envelope, double value, double sigma, double terms,
                         double summed, double signs) {
  const double stray = sigma / std::sqrt(envelope.rounding);
  const double unmatched = std::abs(signs) + std::sqrt(terms) * (1 + std::abs(value) / stray);
  const double share = kShortRounding * std::min({unmatched, terms, summed}) / 12;
  return std::min(share, 1.0) * (std::abs(value) + 2 * stray);
}

// `x` is a weighted sum of the rows of `operand`.
template <class ErrorsOf>
void widen(const Setup& setup, Expected& x, Axis own, const Tensor& operand, ErrorsOf errors_of) {
  // Weights that lie close together all round one way.
  const double alike = kShareOfBound * setup.envelope.unit_roundoff;
  for_each_sum(setup, own, operand, [&](Index n, Index count, std::span<const ColumnSum> sums) {
    if (count == 0) return;
    const auto terms = static_cast<double>(count);
    const RowErrors row = errors_of(n, terms);
    for (Index c = 0; c < x.columns; ++c) {
      const double value = x.value[n * x.columns + c];
      float& sigma = x.sigma[n * x.columns + c];
      const double loss =
          accumulation_loss(setup.envelope, value, sigma, terms, row.summed, sums[c].signs) +
          kShareOfBound * row.lost_weight * std::abs(sums[c].values);
      sigma = to_sigma(square(sigma) + square(loss) + square(row.absolute) +
                       (square(alike * row.coherence) + square(row.relative)) * square(value));
    }
  });
}

// Calls visit(value, sigma) on the elements within the sequences, and adds up what it returns.
template <class Visit>
double sum_over(Expected& x, Visit visit) {
  const Index count = x.batch * x.heads * x.rows * x.columns;
  double sum = 0;
#pragma omp parallel for reduction(+ : sum) if (count > kParallelElements)
  for (Index n = 0; n < count; ++n) {
    if (x.sigma[n] != HUGE_VALF) sum += visit(x.value[n], x.sigma[n]);
  }
  return sum;
}

template <class Visit>
void for_each_element(Expected& x, Visit visit) {
  sum_over(x, [&](double& value, float& sigma) {
    visit(value, sigma);
    return 0;
  });
}

void apply_scale(Expected& x, double scale) {
  for_each_element(x, [&](double& value, float& sigma) {
    value *= scale;
    sigma = to_sigma(square(sigma * scale));
  });
}

// Gain's slope if every element were off by error(value, sigma).
template <class Error>
double slope_of(Expected& x, Error error) {
  const double strength =
      sum_over(x, [](double value, double sigma) { return square(value / sigma); });
  const double along = sum_over(
      x, [&](double value, double sigma) { return error(value, sigma) * value / square(sigma); });
  return strength > 0 ? along / strength : 0;
}

// Few distinct values, or a grid coarser than they are, round to one side.
template <class Error>
void allow_for_slope(Expected& o, Error error) {
  const double slope = slope_of(o, error);
  (slope > 0 ? o.growth : o.shrinkage) += std::abs(slope);
}

void round_output(const Quantisation& given, Expected& o) {
  const Format format = format_of(given.inputs);
  const auto error = [&](double value, double /*sigma*/) {
    return format.nearest(value / given.o) * given.o - value;
  };
  for_each_element(o, [&](double& value, float& sigma) {
    value = at_least(at_most(value, format.largest * given.o), -format.largest * given.o);
    const double most =
        std::max(format.unit_roundoff * std::abs(value), format.underflow * given.o);
    sigma = to_sigma(square(sigma) + std::max(square(most) / 3, square(error(value, sigma))));
  });
  allow_for_slope(o, error);
}

// A row's top weight has the same code in every row. That code is exact unless the kernel is given
// a range, or folds in dropout's factor or one of V's.
double top_error(const Setup& setup) {
  const bool exact = setup.quantisation.weight_range == 0 && !setup.layout.dropout().active() &&
                     !setup.quantisation.has_factors;
  return exact ? 0 : setup.envelope.unit_roundoff;
}

// About the share of a row's squared weights that its largest has.
double mean_top_share(const Setup& setup, const Forward& forward) {
  double sum = 0;
  double rows = 0;
  for (Index n = 0; n < setup.q.row_count(); ++n) {
    sum += std::sqrt(forward.top_weight[n]);
    rows += forward.top_weight[n] > 0 ? 1 : 0;
  }
  return rows > 0 ? sum / rows : 0;
}

void add_leeway(Expected& x, double from_tops, Index terms) {
  // An error that is a part of the value itself, as underflow is, can scale it by its own energy.
  const double own_part = slope_of(x, [](double value, double sigma) {
    return std::abs(value) > sigma ? square(sigma) / value : value;
  });
  x.growth += from_tops + own_part;
  x.shrinkage += from_tops + own_part + kShortRounding * std::sqrt(terms) / 2;
}

// dQ may be summed in fp16, under a power of two that the peaks of K, V and dO show to be safe.
// This is the most that one addition then loses to underflow.
double half_sum_underflow(const Setup& setup) {
  constexpr double kUnitOfPeaks = 0x1p-4;
  const auto peak_of = [](const std::vector<RowProfiles>& rows, Profile RowProfiles::*part) {
    double peak = 0;
    for (const RowProfiles& row : rows) peak = std::max<double>(peak, (row.*part).peak);
    return peak;
  };
  return format_of(Element::kFp16).underflow * kUnitOfPeaks * std::abs(setup.envelope.scale) *
         peak_of(setup.key_profiles, &RowProfiles::score) *
         peak_of(setup.key_profiles, &RowProfiles::value) *
         peak_of(setup.query_profiles, &RowProfiles::value);
}

}  // namespace

void allow_for_losses(const Setup& setup, Forward& result) {
  constexpr double kMeans = 4;  // underflow is t times so many mean weights, over a row
  const double level = std::max(weight_level(setup, false), 1.0);
  const auto columns = static_cast<double>(setup.v.columns);
  widen(setup, result.o, Axis::kQueries, setup.v, [&](Index n, double keys) {
    const double top = result.top_weight[n];
    // Once the scores' errors are large, another key may take the top one's place.
    const double unsure = std::min(2 * square(result.row_error[n]) * std::sqrt(top), 1.0);
    return RowErrors{
        .relative = top_error(setup) * std::sqrt(top),
        .absolute = 2 * unsure * std::sqrt(result.value_energy[n] / columns),
        .lost_weight = result.key_share[n] *
                       std::min(setup.envelope.underflow * std::min(top, kMeans * level / keys),
                                (1 - top) / keys),
        .coherence = result.coherence[n],
        .summed = kSummedKeys};
  });
}

void allow_for_losses(const Setup& setup, const Forward& forward, Backward& result) {
  const double from_tops = top_error(setup) * mean_top_share(setup, forward);
  const double lost_ds = setup.envelope.ds_underflow * std::sqrt(setup.envelope.ds_unit);
  const double lost_sum = half_sum_underflow(setup);
  widen(setup, result.dq, Axis::kQueries, setup.k, [&](Index /*row*/, double keys) {
    return RowErrors{.absolute = lost_sum * std::sqrt(std::ceil(keys / kSummedKeys) / 3),
                     .lost_weight = lost_ds};
  });
  // Those of dK and dV have their underflow already.
  const auto same = [](RowErrors errors) { return [=](Index, double) { return errors; }; };
  widen(setup, result.dk, Axis::kKeys, setup.q, same({}));
  widen(setup, result.dv, Axis::kKeys, setup.d_o, same({.relative = from_tops}));
}

void conclude(const Setup& setup, Forward& result) {
  const Quantisation& given = setup.quantisation;
  apply_scale(result.o, given.v);
  if (given.narrow_output) round_output(given, result.o);
  add_leeway(result.o, top_error(setup) * mean_top_share(setup, result), setup.counts.most_keys);
}

void conclude_with_keys(const Setup& setup, Forward& result) {
  apply_scale(result.o, setup.quantisation.v);
  // Where one key takes all the weight, O has only the values of V's codes.
  allow_for_slope(result.o, [&](double value, double /*sigma*/) {
    return format_of(setup.q.element).nearest(value) - value;
  });
  if (!setup.quantisation.has_factors) return;
  const double from_tops = top_error(setup) * mean_top_share(setup, result);
  result.o.growth += from_tops;
  result.o.shrinkage += from_tops;
}

void conclude(const Setup& setup, const Forward& forward, Backward& result) {
  const Quantisation& given = setup.quantisation;
  const double from_tops = top_error(setup) * mean_top_share(setup, forward);
  const double per_ds = given.d_o * given.v;
  apply_scale(result.dq, per_ds / given.q);
  apply_scale(result.dk, per_ds / given.k);
  apply_scale(result.dv, given.d_o);
  apply_scale(result.dbias, per_ds);
  apply_scale(result.dsinks, per_ds);
  const Index queries = setup.counts.most_queries;
  add_leeway(result.dq, 0, setup.counts.most_keys);
  add_leeway(result.dk, 0, queries);
  add_leeway(result.dv, from_tops, queries);
  for (Expected* x : {&result.dbias, &result.dsinks}) add_leeway(*x, 0, 0);
  result.ds_range = given.ds_range;
}

}  // namespace fmha::reference::eight_bit
