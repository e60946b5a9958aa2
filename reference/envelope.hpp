// The rounding model of docs/validation.md, one score or one element at a time.
//
// Variances are summed by float32 matrix products, whose range is too small for the squares of
// bf16 numbers. So each factor is brought into a safe range first: elements to [1, 2^32] in units
// taken from their tensor, and the variances of weights to [2^-120, 16].
#pragma once

#include <cfloat>
#include <cmath>

#include "reference/portable.hpp"

namespace fmha::reference {

inline constexpr double kFloatRounding = 0x1p-24;  // e
inline constexpr double kLeastVariance = 0x1p-120;
// Weights below e^-300 count as that: no format can tell, and float64 stays out of its subnormals.
inline constexpr double kLeastLogWeight = -300;

struct KeyFacts {
  double length = 0;        // of its row of K
  double value_energy = 0;  // the squared length of its row of V
};

// A query's sums over its keys, each term weighted by exp(score - maximum).
struct SoftmaxSums {
  double maximum = -HUGE_VAL;
  double weight = 0, key_length = 0, value_energy = 0;

  // Moves to a higher maximum, and returns the factor by which that shrinks earlier weights.
  FMHA_ANYWHERE double raise_to(double score) {
    if (score <= maximum) return 1;
    const double factor = exp(at_least(maximum - score, kLeastLogWeight));
    maximum = score;
    weight *= factor;
    key_length *= factor;
    value_energy *= factor;
    return factor;
  }

  FMHA_ANYWHERE double normaliser() const { return weight == 0 ? 0 : 1 / weight; }
};

// What backward needs to know of a query.
struct QueryFacts {
  double length = 0;  // of its row of Q
  double lse = 0;
  double delta = 0;           // D
  double delta_variance = 0;  // c^2 vD, in `ds_unit`
  double dp_variance = 0;     // vdP over the key's `value_energy`
};

// One score's share of the gradients of Q and K, and its variance in `ds_unit`.
struct ScoreGradient {
  double value = 0;     // c dS
  double variance = 0;  // c^2 vdS
};

FMHA_ANYWHERE float narrow_variance(double variance) {
  return static_cast<float>(at_least(variance, kLeastVariance));
}

FMHA_ANYWHERE float narrow_weight(double weight) {
  return static_cast<float>(at_least(weight, 0x1p-60));
}

FMHA_ANYWHERE float narrow_element(double x, double per_unit) {
  return static_cast<float>(x == 0 ? 0 : copysign(at_least(fabs(x) * per_unit, 1.0), x));
}

FMHA_ANYWHERE float to_sigma(double variance) {
  const double sigma = sqrt(variance);
  return sigma > FLT_MIN ? static_cast<float>(at_most<double>(sigma, FLT_MAX)) : FLT_MIN;
}

// The share of a sum of `terms` terms that a truncating fp32 accumulator can lose.
FMHA_ANYWHERE double truncation(Index terms) {
  return kFloatRounding * (4 + static_cast<double>(terms) / 16);
}

struct Envelope {
  double scale = 0;         // c
  double rounding = 0;      // u^2 / 3
  double floor = 0;         // t^2 / 3
  double weight_floor = 0;  // the same, but no less than kLeastVariance
  double q_unit = 1, k_unit = 1, v_unit = 1, d_o_unit = 1;
  double ds_unit = 1;           // bounds c^2 G^2 and `ds_floor`
  double per_ds_unit = 1;       // its inverse
  double ds_floor = 0;          // what underflow adds to c^2 vdS
  double delta_truncation = 0;  // times D, the error in c D common to all rows, in sqrt(`ds_unit`)
  Index key_terms = 0;          // in an element of O or dQ
  Index query_terms = 0;        // in an element of dK or dV

  FMHA_ANYWHERE double score_error(double query_length, double key_length) const {
    return 4 * kFloatRounding * fabs(scale) * query_length * key_length;
  }

  // vP
  FMHA_ANYWHERE double weight_variance(double weight, double query_length,
                                       const KeyFacts& key) const {
    const double error = at_most(score_error(query_length, key.length), 1.0);
    return (rounding + square(error)) * square(weight);
  }

  FMHA_ANYWHERE ScoreGradient score_gradient(double weight, double dp, const QueryFacts& query,
                                             const KeyFacts& key) const {
    const double g = dp - query.delta;
    const double variance = (2 * weight_variance(weight, query.length, key) + floor) * square(g) +
                            square(weight) * query.dp_variance * key.value_energy;
    return {scale * weight * g, (square(scale) * variance + ds_floor) * per_ds_unit};
  }

  // The variance that accumulating `value` and rounding it to 16 bits adds.
  FMHA_ANYWHERE double last(double value, Index terms) const {
    return (rounding + square(truncation(terms))) * square(value) + floor;
  }

  // A kernel may round each query head's share of dK or dV before it adds up the group.
  FMHA_ANYWHERE double share_variance(double share, Index group) const {
    return group > 1 ? last(share, query_terms) : 0;
  }

  // In these four, `spread` sums variances of weights times squared narrow elements, `common` sums
  // weights times narrow elements, and `shares` sums `share_variance`.
  FMHA_ANYWHERE float o_sigma(double value, double spread, const SoftmaxSums& sums) const {
    return to_sigma(spread * square(v_unit * sums.normaliser()) + last(value, key_terms));
  }

  FMHA_ANYWHERE float dq_sigma(double value, double spread, double common,
                               const QueryFacts& query) const {
    const double variance = spread + query.delta_variance * square(common);
    return to_sigma(variance * ds_unit * square(k_unit) + last(value, key_terms));
  }

  FMHA_ANYWHERE float dk_sigma(double value, double spread, double common, double shares) const {
    const double variance = spread + square(common);
    return to_sigma(variance * ds_unit * square(q_unit) + shares + last(value, query_terms));
  }

  FMHA_ANYWHERE float dv_sigma(double value, double spread, double shares) const {
    return to_sigma(spread * square(d_o_unit) + shares + last(value, query_terms));
  }
};

}  // namespace fmha::reference
