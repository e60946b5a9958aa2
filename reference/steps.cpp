// The symbols are those of docs/internals/envelope.md.
//
// Widens a finished answer X for `-allow`, with figures for whole rows. A key takes the worst of
// its queries'. x is the top score, and `|q|_4` a row's 4-norm.
//
//   Y    = c |q|_4 max |k|_4 / sqrt(3)                  the size of a score's terms
//   E^2  = u^2 Y^2 / 4 + (u x / 7)^2                    scaled-q; (u x)^2 for integers
//        + u^2 (x^2 + Y^2 + 1) / 2                      rounded-scores
//        + (8.8e-5)^2                                   poly-exp
//   N^2  = u^2 rowmax(P) / 3 + (u / 5)^2 + (n t rowmax(P) / 4)^2
//       rounded-sum; u^2 more with truncation
//   m    = (exp(6 E) - 1) / 6
//   cuts = 2 in O and dV, otherwise 3                   truncation
//
//   vLSE += E^2 + N^2
//   vX   += 3 m^2 / u^2 (vX - u^2 X^2 / 3) + (N^2 + (0.6 u cuts)^2) X^2
//       and (m X)^2 in backward, or with sinks
//
// Truncation adds `0.8 u cuts` to gain's leeway on the small side. It and `rounded-scores` also
// enlarge vD's share of dQ and dK.
#include "reference/steps.hpp"

#include <algorithm>
#include <numbers>

#include "reference/coincidence.hpp"
#include "reference/results.hpp"

namespace fmha::reference {
namespace {

using StepRow = StepModel::Row;

constexpr double kRootOfThree = std::numbers::sqrt3;
constexpr double kCubicError = 8.8e-5;   // relative, at its worst
constexpr double kMeanTruncation = 0.8;  // in u; it is 0.72 where all mantissas occur

// The 4-norm of each row. The product of two bounds the root of their dot product's squared terms.
std::vector<double> peaks_of(const Tensor& x) {
  std::vector<double> peaks(x.row_count());
#pragma omp parallel if (x.element_count() > kParallelElements)
  {
    std::vector<double> row(x.columns);
#pragma omp for
    for (Index n = 0; n < x.row_count(); ++n) {
      if (!x.uses(n)) continue;
      x.read_row(n, {0, x.columns}, row.data());
      for (const double element : row) peaks[n] += square(square(element));
      peaks[n] = std::sqrt(std::sqrt(peaks[n]));
    }
  }
  return peaks;
}

void take_worse(const StepRow& row, StepRow& worst) {
  for (const auto part : {&StepRow::products, &StepRow::top_product, &StepRow::top_score,
                          &StepRow::sum_error, &StepRow::delta_ratio}) {
    worst.*part = std::max(worst.*part, row.*part);
  }
}

// Fills in the rows of one KV head of a sequence, and of its query heads.
class GroupSurvey {
 public:
  GroupSurvey(const Setup& setup, const Forward& forward, Passes passes)
      : setup_(setup),
        forward_(forward),
        scale_(std::abs(setup.envelope.scale)),
        query_peaks_(peaks_of(setup.q)),
        key_peaks_(peaks_of(setup.k)) {
    if (passes == Passes::kForwardAndBackward) facts_ = query_facts(setup, forward);
  }

  void run(const Head& first, std::vector<StepRow>& queries, std::vector<StepRow>& keys) const {
    const Range own = first.key_rows({0, first.visibility.s_k});
    double peak = 0;
    double length = 0;
    for (Index j = own.begin; j < own.end; ++j) {
      peak = std::max(peak, key_peaks_[j]);
      length = std::max(length, setup_.keys[j].length);
    }
    StepRow worst;
    for (Index member = 0; member < setup_.layout.group(); ++member) {
      const Head head = setup_.layout.member(first, member);
      for (Index i = 0; i < head.visibility.s; ++i) {
        const Index n = head.query_row(i);
        if (!sees_a_key(forward_, n)) continue;
        queries[n] = of_query(n, setup_.counts.keys[n], peak, length);
        take_worse(queries[n], worst);
      }
    }
    for (Index j = own.begin; j < own.end; ++j) {
      keys[j] = worst;
      if (peak > 0) keys[j].products *= key_peaks_[j] / peak;
    }
  }

 private:
  StepRow of_query(Index n, Index keys, double key_peak, double key_length) const {
    const Envelope& envelope = setup_.envelope;
    const double top = forward_.top_weight[n];
    const double score = std::abs(forward_.lse.value[n] + std::log(top * forward_.key_share[n]));
    const double lost = std::min(static_cast<double>(keys) * envelope.underflow * top, 1.0);
    // On normal inputs the bound is root 3 too large. Weights that are alike round alike.
    StepRow row{
        .products = scale_ * query_peaks_[n] * key_peak / kRootOfThree,
        .top_product = std::min(score, scale_ * setup_.query_lengths[n] * key_length),
        .top_score = score,
        .sum_error = std::sqrt(envelope.rounding * top + square(envelope.unit_roundoff / 5) +
                               square(kShareOfBound * lost))};
    if (facts_.empty() || facts_[n].delta_variance == 0) return row;
    row.delta_ratio = square(facts_[n].delta) / facts_[n].delta_variance;
    if (!setup_.has_8_bits()) {
      row.dp_reach = scale_ * std::abs(facts_[n].delta) * std::sqrt(top) * key_peak;
    }
    return row;
  }

  const Setup& setup_;
  const Forward& forward_;
  double scale_;
  std::vector<double> query_peaks_, key_peaks_;
  std::vector<QueryFacts> facts_;
};

bool is_by_key(Target target) { return target == Target::kDk || target == Target::kDv; }
bool is_gradient(Target target) { return target != Target::kO && target != Target::kLse; }
bool is_made_of_ds(Target target) { return is_gradient(target) && target != Target::kDv; }

// How often an element is cut: once itself, and as P or as both P and dS.
double cuts_of(Target target) { return is_made_of_ds(target) ? 3 : 2; }

// The sigma of a weight's relative error that keeps 6 sigma of its score's within the limit.
double moved_by(double score_error) { return std::expm1(std::min(6 * score_error, 200.0)) / 6; }

float largest_sigma_of_head(const Expected& x, Index head) {
  float largest = FLT_MIN;
  for (Index at = head * x.rows * x.columns; at < (head + 1) * x.rows * x.columns; ++at) {
    if (x.sigma[at] != HUGE_VALF) largest = std::max(largest, x.sigma[at]);
  }
  return largest;
}

Expected copy_of(const Expected& x) {
  const Index count = x.batch * x.heads * x.rows * x.columns;
  Expected copy{.batch = x.batch,
                .heads = x.heads,
                .rows = x.rows,
                .columns = x.columns,
                .value = std::make_unique_for_overwrite<double[]>(count),
                .sigma = std::make_unique_for_overwrite<float[]>(count),
                .shrinkage = x.shrinkage,
                .growth = x.growth};
  std::copy_n(x.value.get(), count, copy.value.get());
  std::copy_n(x.sigma.get(), count, copy.sigma.get());
  return copy;
}

}  // namespace

StepModel::StepModel(const Attention& attention, const Forward& forward, Passes passes) {
  const Setup setup(attention, passes == Passes::kForward ? nullptr : &forward);
  u_ = std::sqrt(3 * setup.envelope.last_rounding);
  rounding_ = setup.envelope.rounding;
  has_subnormals_ = attention.element == Element::kFp16;
  on_lattice_ = lattice_leeway(setup) > 0;
  has_sinks_ = setup.has_sinks;
  queries_.resize(setup.q.row_count());
  keys_.resize(setup.k.row_count());
  const GroupSurvey survey(setup, forward, passes);
  for (Index sequence = 0; sequence < setup.layout.sequence_count(); ++sequence) {
    for (Index n = 0; n < setup.k.heads; ++n) {
      survey.run(setup.layout.head(Axis::kKeys, sequence, n), queries_, keys_);
    }
  }
  for (const Row& row : queries_) take_worse(row, worst_);
}

const StepModel::Row& StepModel::row_of(Target target, Index n) const {
  if (target == Target::kDsinks) return worst_;
  return (is_by_key(target) ? keys_ : queries_)[n];
}

// `depth` is how far the scores that matter lie below the top one.
double StepModel::score_error(const Row& row, Steps steps, double depth) const {
  const double rounding = square(u_) / 3;
  double variance = 0;
  if ((steps & kScaledQ) != 0) {  // equal elements round alike, which scales the whole product
    const double alike = on_lattice_ ? u_ : u_ / 7;
    variance += 0.75 * rounding * square(row.products) + square(alike * row.top_product);
  }
  if ((steps & kRoundedScores) != 0) {  // as a product, once scaled, and with its bias
    variance += 1.5 * rounding * (square(row.top_score + depth) + square(row.products) + 1);
  }
  if ((steps & kPolyExp) != 0) variance += square(kCubicError);
  return std::sqrt(variance);
}

double StepModel::sum_error(const Row& row, Steps steps) const {
  if ((steps & kRoundedSum) == 0) return 0;
  return std::hypot(row.sum_error, (steps & kTruncation) != 0 ? u_ : 0);
}

Expected StepModel::widen(const Expected& plain, Target target, Steps steps,
                          double most_score_error) const {
  const bool truncates = (steps & kTruncation) != 0;
  const bool rounds_scores = (steps & kRoundedScores) != 0;
  const bool may_lie_deep = rounds_scores && (is_by_key(target) || target == Target::kDbias);
  const double last_rounding = square(u_) / 3;
  // A share of D that every key of a row gets wrong alike. Rows agree less than keys do.
  const double delta_error = square(truncates ? 1.5 * u_ : 0) + (rounds_scores ? last_rounding : 0);
  const double per_ratio = !is_made_of_ds(target) ? 0 : delta_error / (is_by_key(target) ? 8 : 4);
  const double cut = truncates ? 0.6 * u_ * cuts_of(target) : 0;
  const double cut_subnormals = truncates && has_subnormals_ ? 3 * last_rounding : 0;

  Expected x = copy_of(plain);
  const Index heads = x.batch * x.heads;
  std::vector<float> largest(heads);
  for (Index n = 0; may_lie_deep && n < heads; ++n) largest[n] = largest_sigma_of_head(x, n);
#pragma omp parallel for if (heads * x.rows * x.columns > kParallelElements)
  for (Index n = 0; n < heads * x.rows; ++n) {
    const Row& row = row_of(target, n);
    const auto error_at = [&](double depth) {
      return std::min(score_error(row, steps, depth), most_score_error);
    };
    const double of_sum = square(sum_error(row, steps));
    const double of_dp =
        rounds_scores && target == Target::kDq ? last_rounding * square(row.dp_reach) : 0;
    double moved = square(target == Target::kLse ? error_at(0) : moved_by(error_at(0)));
    for (Index at = n * x.columns; at < (n + 1) * x.columns; ++at) {
      if (x.sigma[at] == HUGE_VALF || !std::isfinite(x.value[at])) continue;
      const double variance = square(x.sigma[at]);
      if (target == Target::kLse) {
        x.sigma[at] = to_sigma(variance + moved + of_sum);
        continue;
      }
      if (may_lie_deep) {  // a sigma far below its head's is made of weights far below the top
        const double depth = std::log(largest[n / x.rows]) - std::log(x.sigma[at]) - 4;
        moved = square(moved_by(error_at(std::max(depth, 0.0))));
      }
      // An error that all of a row's scores share cancels in O, but not against a sink or a
      // given LSE.
      const double shared = of_sum + square(cut) + (is_gradient(target) || has_sinks_ ? moved : 0);
      const double of_weights = std::max(variance - last_rounding * square(x.value[at]), 0.0);
      const double more = (moved + cut_subnormals) / rounding_;
      x.sigma[at] = to_sigma(variance + (more + per_ratio * row.delta_ratio) * of_weights +
                             shared * square(x.value[at]) + of_dp);
    }
  }
  add_leeway(x, target, steps, most_score_error);
  return x;
}

void StepModel::add_leeway(Expected& x, Target target, Steps steps, double most_score_error) const {
  if (target == Target::kLse) {
    x.growth = x.shrinkage = lse_leeway(x);
    return;
  }
  double errors = 0;
  double rows = 0;
  for (const Row& row : queries_) {
    if (row.sum_error == 0) continue;  // it sees no key
    errors += std::min({score_error(row, steps, 0), most_score_error, 1.0});
    ++rows;
  }
  const double error = rows > 0 ? errors / rows : 0;
  // Integers take few values, so that their errors can amount to one of the scale.
  const double either_way = square(error) + (on_lattice_ ? error : 0);
  if ((steps & kTruncation) != 0)
    x.shrinkage += cuts_of(target) * (kMeanTruncation * u_ + x.growth);
  if (is_gradient(target) && (steps & kRoundedSum) != 0 && (steps & kTruncation) != 0) {
    x.growth += kMeanTruncation * u_;  // P is divided by a sum that is too small
  }
  x.growth += either_way;
  x.shrinkage += either_way;
}

}  // namespace fmha::reference
