// The symbols are those of docs/internals/envelope.md.
//
// Z is the sink's weight, `exp(z - LSE)`. `rowmax(P)` and L's `rowsum(P * E)` ignore it; vLSE does
// not.
//
//   vO    has max(Z, (1 - Z) rowmax(P)) beside floor    a kernel may start its maximum at z
//   La    = Z L                                         where it would be 0
//   U    *= 1 - Z
//   vdz   = sum(Z^2 (vD + vLSE D^2)) + sum(Z (eD + alike + sqrt(vLSE) D))^2
//           + e^2 rows (sum(Z^2 D^2) + dz^2)
//
// In fp8, P's scale must follow the keys alone.
#include "reference/sinks.hpp"

#include <algorithm>

namespace fmha::reference {
namespace {

// One head's sum over its rows.
class SinkSum {
 public:
  // `error` is relative, of the sink's weight.
  void add(double logit, const QueryFacts& row, double error) {
    const double weight = std::exp(at_most(logit - row.lse - row.lse_rest, 0.0));
    const double term = weight * row.delta;
    value_ -= term;
    energy_ += square(term);
    spread_ += square(weight) * row.delta_variance + square(error * term);
    common_ += weight * row.delta_drift + error * term;
    flushed_ += at_most<double>(weight, FLT_MIN) * std::abs(row.delta);
    ++rows_;
  }

  double value() const { return value_; }

  float sigma() const {
    const double of_sum = square(kFloatRounding) * rows_ * (energy_ + square(value_));
    return to_sigma(spread_ + square(common_) + square(flushed_) + of_sum);
  }

 private:
  double value_ = 0, energy_ = 0, spread_ = 0, common_ = 0, flushed_ = 0, rows_ = 0;
};

}  // namespace

Expected sink_gradients(const Setup& setup, const Forward& forward,
                        std::span<const QueryFacts> facts) {
  const Index heads = setup.q.heads;
  Expected dsinks{
      1, heads, 1, 1, std::make_unique<double[]>(heads), std::make_unique<float[]>(heads)};
#pragma omp parallel for if (setup.q.row_count() > kParallelElements)
  for (Index h = 0; h < heads; ++h) {
    SinkSum sum;
    for (Index sequence = 0; sequence < setup.layout.sequence_count(); ++sequence) {
      const Head head = setup.layout.head(Axis::kQueries, sequence, h);
      for (Index n = head.query_row(0); n < head.query_row(head.visibility.s); ++n) {
        if (head.sink == -HUGE_VAL || forward.top_weight[n] == 0) continue;
        sum.add(head.sink, facts[n], at_most(forward.lse.sigma[n], 1.0F));
      }
    }
    dsinks.value[h] = sum.value();
    dsinks.sigma[h] = sum.sigma();
  }
  return dsinks;
}

}  // namespace fmha::reference
