#include "simulated_kernel.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "tensor_core.hpp"

namespace fmha::reference::testing {
namespace {

constexpr float kLog2e = std::numbers::log2e_v<float>;

float flushing_exp2(float x) { return x < FLT_MIN_EXP - 1 ? 0 : std::exp2(x); }

float flawed_tanh(Tanh kind, float x) {
  const double exact = std::tanh(static_cast<double>(x));
  int exponent = 0;
  const double fraction = std::frexp(exact, &exponent);
  const std::array results = {exact, std::ldexp(std::round(fraction * 0x1p11), exponent - 11),
                              exact * (1 + 0x1p-11), exact * (1 - 0x1p-11)};
  return static_cast<float>(results[static_cast<int>(kind)]);
}

// Adds one head to the outputs. The last of a group rounds dK and dV. Until an output is rounded,
// it is in codes.
class Simulation {
 public:
  Simulation(const Part& part, const Kernel& kernel, Outputs& out)
      : part_(part),
        x_(part.x),
        kernel_(kernel),
        given_(x_.quantisation),
        weight_type_(kernel.widens ? Narrow::kNone : x_.narrow),
        core_(weight_type_),
        scale_(static_cast<float>(x_.scale * kernel.scale_factor * given_.q * given_.k)),
        rescale_(kernel.omits_rescale ? 1 : 256.0F / static_cast<float>(256 - x_.drop_256ths)),
        out_(out),
        p_(1, part.queries, part.keys),
        ds_(1, part.queries, part.keys) {}

  void run() {
    for (Index i = 0; i < part_.queries; ++i) {
      score_row(i);
      forward_row(i);
      backward_row(i);
    }
    if (!part_.ends_group() || !kernel_.drops_last_head) {
      add_head(ds_, x_.q, out_[kDk]);
      add_head(p_, x_.d_o, out_[kDv]);
    }
    if (!part_.ends_group()) return;
    round_keys(out_[kDk], late_scale() * from_ds(given_.k));
    round_keys(out_[kDv],
               late_rescale() * static_cast<float>(given_.d_o) / code_of(kernel_.one_code));
  }

 private:
  struct Score {
    float value = -INFINITY;
    float to_log2 = 1;  // what turns `value` into powers of 2
    float cap_slope = 1;
    bool kept = true;

    float log_weight(float offset) const { return std::fma(value, to_log2, -offset); }
  };

  float narrow(double x) const { return static_cast<float>(round_to(x_.element, x)); }
  float code_of(double level) const {
    return weight_type_ == Narrow::kNone ? 1 : static_cast<float>(level);
  }

  float round_weight(float x) const {
    if (weight_type_ == Narrow::kNone) return narrow(x);
    // Taking off nearly half a spacing first makes the rounding a truncation.
    const float half = std::ldexp(weight_type_ == Narrow::kE4m3 ? 0.0624F : 0.1249F,
                                  std::max(std::ilogb(x), -126));
    return static_cast<float>(
        round_to(weight_type_, x - (kernel_.truncates_weights ? std::copysign(half, x) : 0)));
  }

  // What dS is multiplied by before it is rounded, and what undoes that in a gradient.
  float ds_code() const {
    const double range =
        kernel_.ds_range / given_.d_o / given_.v * (kernel_.scales_ds_first ? std::abs(scale_) : 1);
    return code_of(range > 0 ? largest_of(x_.narrow) / range : 1);
  }
  float from_ds(double own_scale) const {
    return static_cast<float>(given_.d_o * given_.v / own_scale / ds_code());
  }

  double stored_output(double value) const {
    if (!x_.narrow_output) return narrow(value);
    return round_to(x_.narrow, static_cast<float>(value) / static_cast<float>(given_.o)) * given_.o;
  }

  float late_scale() const { return kernel_.scales_ds_first ? 1 : scale_; }
  float late_rescale() const { return kernel_.rescales_first ? 1 : rescale_; }

  float dot(const Grid& by_query, Index i, const Grid& by_key, Index j) const {
    return core_.add(0, 0, by_key.columns, [&](Index c) {
      return Factors{part_.of_query(by_query, i, c), part_.of_key(by_key, j, c)};
    });
  }

  Score score(Index i, Index j) const {
    if (!part_.sees(i, j)) return {};
    Score result = {dot(x_.q, i, x_.k, j), scale_ * kLog2e, 1, part_.keeps(i, j)};
    if (x_.soft_cap == 0 && x_.bias_owner == Owner::kNone && x_.slopes.empty()) return result;
    result.to_log2 = kLog2e;
    result.value *= scale_;
    if (const auto cap = static_cast<float>(x_.soft_cap); cap > 0) {
      const float t = flawed_tanh(kernel_.tanh, result.value / cap);
      result.value = cap * t;
      result.cap_slope = kernel_.omits_cap_derivative ? 1 : 1 - t * t;
    }
    result.value += static_cast<float>(part_.bias(i, j));
    result.value -= static_cast<float>(part_.slope() * kernel_.slope_factor * part_.distance(i, j));
    return result;
  }

  void score_row(Index i) {
    scores_.resize(part_.keys);
    for (Index j = 0; j < part_.keys; ++j) scores_[j] = score(i, j);
  }

  float drop(Index j, float weight) const {
    return scores_[j].kept ? round_weight(kernel_.rescales_first ? weight * rescale_ : weight) : 0;
  }

  // In 8 bits: a block's weights have a scale of their own, and its sum starts from zero.
  void narrow_forward_row(Index i) {
    float offset = kernel_.counts_padding_key ? 0 : -FLT_MAX;
    float total = kernel_.counts_padding_key ? 1 : 0;
    std::vector<float> output(x_.d_v);
    std::vector<float> weights(part_.keys);
    for (Index first = 0; first < part_.keys; first += kernel_.summed_keys) {
      const Index end = std::min(first + kernel_.summed_keys, part_.keys);
      float top = -FLT_MAX;
      for (Index j = first; j < end; ++j) top = std::max(top, scores_[j].log_weight(0));
      const float correction = flushing_exp2(offset - std::max(offset, top));
      offset = std::max(offset, top);
      total *= correction;
      for (Index j = first; j < end; ++j) {
        total += weights[j] = flushing_exp2(scores_[j].log_weight(offset));
      }
      float code = kernel_.top_code;
      if (kernel_.levels_weights && total > 0) {
        const float most = std::min(static_cast<float>(end) / total,
                                    256 / rescale_ / code / flushing_exp2(top - offset));
        code = std::ldexp(code, std::max(std::ilogb(most), 0));
      }
      for (Index j = first; j < end; ++j) weights[j] = drop(j, weights[j] * code);
      for (Index c = 0; c < x_.d_v; ++c) {
        const auto term = [&](Index j) { return Factors{weights[j], part_.of_key(x_.v, j, c)}; };
        output[c] = output[c] * correction + core_.add(0, first, end, term) / code;
      }
    }
    finish_row(i, output, offset, total);
  }

  void forward_row(Index i) {
    if (weight_type_ != Narrow::kNone) return narrow_forward_row(i);
    float offset = kernel_.counts_padding_key ? 0 : -FLT_MAX;
    float total = kernel_.counts_padding_key ? 1 : 0;
    std::vector<float> output(x_.d_v);
    std::vector<float> weights(part_.keys);
    for (Index first = 0; first < part_.keys; first += core_.step()) {
      const Index end = std::min(first + core_.step(), part_.keys);
      float top = offset;
      for (Index j = first; j < end; ++j) top = std::max(top, scores_[j].log_weight(0));
      float correction = 1;
      if (top > offset + kernel_.staleness) {
        correction = flushing_exp2(offset - top);
        offset = top;
      }
      total *= correction;
      for (Index j = first; j < end; ++j) {
        const float weight = flushing_exp2(scores_[j].log_weight(offset));
        total += weight;
        weights[j] = drop(j, weight);
      }
      for (Index c = 0; c < x_.d_v; ++c) {
        output[c] = core_.add(output[c] * correction, first, end, [&](Index j) {
          return Factors{weights[j], part_.of_key(x_.v, j, c)};
        });
        if (kernel_.narrow_accumulators) output[c] = narrow(output[c]);
      }
    }
    finish_row(i, output, offset, total);
  }

  void finish_row(Index i, const std::vector<float>& output, float offset, float total) {
    for (Index c = 0; c < x_.d_v; ++c) {
      const float value = output[c] / total * late_rescale();
      part_.of_query(out_[kO], i, c) = total == 0 ? 0 : stored_output(value * given_.v);
    }
    part_.of_query(out_[kLse], i, 0) = (offset + std::log2(total)) * std::numbers::ln2_v<float>;
  }

  void backward_row(Index i) {
    const Outputs& forward = kernel_.given != nullptr ? *kernel_.given : out_;
    const float offset = static_cast<float>(part_.of_query(forward[kLse], i, 0)) * kLog2e;
    if (std::isinf(offset)) return;
    float delta = 0;
    for (Index c = 0; c < x_.d_v; ++c) {
      delta += static_cast<float>(part_.of_query(x_.d_o, i, c)) *
               static_cast<float>(stored_output(part_.of_query(forward[kO], i, c)) / given_.v);
    }
    for (Index j = 0; j < part_.keys; ++j) {
      const float p = flushing_exp2(scores_[j].log_weight(offset));
      const float one = code_of(kernel_.one_code);
      p_(0, i, j) = drop(j, p * one);
      const float g = (scores_[j].kept ? rescale_ * dot(x_.d_o, i, x_.v, j) : 0) - delta;
      const float dbias =
          (kernel_.scales_ds_first || !kernel_.rounds_p_for_ds ? p : round_weight(p * one) / one) *
          g;
      ds_(0, i, j) = round_weight(dbias * scores_[j].cap_slope *
                                  (kernel_.scales_ds_first ? scale_ : 1) * ds_code());
      if (x_.bias_owner == Owner::kNone || !part_.sees(i, j)) continue;
      const bool unscales = kernel_.scales_ds_first && scale_ != 0;
      const float source =
          unscales ? round_weight(dbias * scale_ * ds_code()) / scale_ / ds_code() : dbias;
      part_.of_query(out_[kDbias], i, j) =
          narrow(source * kernel_.dbias_factor * given_.d_o * given_.v);
    }
    for (Index c = 0; c < x_.d; ++c) {
      const auto term = [&](Index j) { return Factors{ds_(0, i, j), part_.of_key(x_.k, j, c)}; };
      part_.of_query(out_[kDq], i, c) =
          narrow(core_.add(0, 0, part_.keys, term) * late_scale() * from_ds(given_.q));
    }
  }

  void add_head(const Grid& weights, const Grid& operand, Grid& sum) const {
    const bool rounds = kernel_.rounds_each_head && x_.h > x_.h_k;
    for (Index j = 0; j < part_.keys; ++j) {
      for (Index c = 0; c < sum.columns; ++c) {
        const auto term = [&](Index i) {
          return Factors{weights(0, i, j), part_.of_query(operand, i, c)};
        };
        const auto before = static_cast<float>(part_.of_key(sum, j, c));
        part_.of_key(sum, j, c) = rounds ? before + narrow(core_.add(0, 0, part_.queries, term))
                                         : core_.add(before, 0, part_.queries, term);
      }
    }
  }

  void round_keys(Grid& sum, float factor) const {
    for (Index j = 0; j < part_.keys; ++j) {
      for (Index c = 0; c < sum.columns; ++c) {
        part_.of_key(sum, j, c) = narrow(part_.of_key(sum, j, c) * factor);
      }
    }
  }

  const Part& part_;
  const Sample& x_;
  Kernel kernel_;
  Quantisation given_;
  Narrow weight_type_;
  TensorCore core_;
  float scale_, rescale_;
  Outputs& out_;
  std::vector<Score> scores_;  // of the current row
  Grid p_, ds_;
};

}  // namespace

Outputs simulate(const Sample& sample, const Kernel& kernel) {
  Outputs out = sample.zeros();
  for (const Part& part : sample.parts()) Simulation(part, kernel, out).run();
  return out;
}

}  // namespace fmha::reference::testing
