#include "simulated_kernel.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>

namespace fmha::reference::testing {
namespace {

constexpr Index kStep = 16;
constexpr float kLog2e = std::numbers::log2e_v<float>;

float truncate(double x) {
  const auto nearest = static_cast<float>(x);
  return std::abs(nearest) > std::abs(x) ? std::nextafter(nearest, 0.0F) : nearest;
}

float flushing_exp2(float x) { return x < FLT_MIN_EXP - 1 ? 0 : std::exp2(x); }

// Adds term(first) ... term(end - 1) to `sum`.
template <class Term>
float tensor_sum(float sum, Index first, Index end, Term term) {
  for (; first < end; first += kStep) {
    double exact = sum;
    for (Index n = first; n < std::min(first + kStep, end); ++n) exact += term(n);
    sum = truncate(exact);
  }
  return sum;
}

class Simulation {
 public:
  Simulation(const Sample& sample, const Kernel& kernel)
      : x_(sample),
        kernel_(kernel),
        scale_(static_cast<float>(x_.scale * kernel.scale_factor)),
        out_(x_.zeros()),
        p_(1, x_.s, x_.s_k),
        ds_(1, x_.s, x_.s_k) {}

  Outputs run() {
    for (head_ = 0; head_ < x_.b * x_.h; ++head_) {
      kv_ = x_.kv_head(head_);
      for (Index i = 0; i < x_.s; ++i) {
        forward_row(i);
        backward_row(i);
      }
      const bool last = (head_ + 1) % (x_.h / x_.h_k) == 0;
      if (last && kernel_.drops_last_head) continue;
      add_head(ds_, x_.q, out_[kDk]);
      add_head(p_, x_.d_o, out_[kDv]);
    }
    for (const Which which : {kDq, kDk, kDv}) {
      const float factor = which == kDv || kernel_.scales_ds_first ? 1 : scale_;
      for (double& value : out_[which].values) value = narrow(value * factor);
    }
    return out_;
  }

 private:
  float narrow(double x) const { return static_cast<float>(round_to(x_.element, x)); }

  float dot(const Grid& by_query, Index i, const Grid& by_key, Index j) const {
    return tensor_sum(0, 0, by_key.columns,
                      [&](Index c) { return by_query(head_, i, c) * by_key(kv_, j, c); });
  }

  // Minus `offset`, in powers of 2.
  float log_weight(Index i, Index j, float offset) const {
    return x_.sees(i, j) ? std::fma(dot(x_.q, i, x_.k, j), scale_ * kLog2e, -offset) : -INFINITY;
  }

  void forward_row(Index i) {
    float offset = kernel_.counts_padding_key ? 0 : -FLT_MAX;
    float total = kernel_.counts_padding_key ? 1 : 0;
    std::vector<float> output(x_.d_v);
    std::vector<float> weights(x_.s_k);
    for (Index first = 0; first < x_.s_k; first += kStep) {
      const Index end = std::min(first + kStep, x_.s_k);
      float top = offset;
      for (Index j = first; j < end; ++j) top = std::max(top, log_weight(i, j, 0));
      float correction = 1;
      if (top > offset + kernel_.staleness) {
        correction = flushing_exp2(offset - top);
        offset = top;
      }
      total *= correction;
      for (Index j = first; j < end; ++j) {
        const float weight = flushing_exp2(log_weight(i, j, offset));
        total += weight;
        weights[j] = narrow(weight);
      }
      for (Index c = 0; c < x_.d_v; ++c) {
        output[c] = tensor_sum(output[c] * correction, first, end,
                               [&](Index j) { return weights[j] * x_.v(kv_, j, c); });
        if (kernel_.narrow_accumulators) output[c] = narrow(output[c]);
      }
    }
    for (Index c = 0; c < x_.d_v; ++c)
      out_[kO](head_, i, c) = total == 0 ? 0 : narrow(output[c] / total);
    out_[kLse](head_, i, 0) = (offset + std::log2(total)) * std::numbers::ln2_v<float>;
  }

  void backward_row(Index i) {
    float delta = 0;
    for (Index c = 0; c < x_.d_v; ++c)
      delta += static_cast<float>(x_.d_o(head_, i, c) * out_[kO](head_, i, c));
    const float offset = static_cast<float>(out_[kLse](head_, i, 0)) * kLog2e;
    for (Index j = 0; j < x_.s_k; ++j) {
      const float p = flushing_exp2(log_weight(i, j, offset));
      p_(0, i, j) = narrow(p);
      const float g = dot(x_.d_o, i, x_.v, j) - delta;
      ds_(0, i, j) = narrow(kernel_.scales_ds_first ? p * g * scale_ : narrow(p) * g);
    }
    for (Index c = 0; c < x_.d; ++c) {
      out_[kDq](head_, i, c) =
          tensor_sum(0, 0, x_.s_k, [&](Index j) { return ds_(0, i, j) * x_.k(kv_, j, c); });
    }
  }

  void add_head(const Grid& weights, const Grid& operand, Grid& sum) const {
    for (Index j = 0; j < x_.s_k; ++j) {
      for (Index c = 0; c < sum.columns; ++c) {
        const auto term = [&](Index i) { return weights(0, i, j) * operand(head_, i, c); };
        const auto before = static_cast<float>(sum(kv_, j, c));
        const bool rounds = kernel_.rounds_each_head && x_.h > x_.h_k;
        sum(kv_, j, c) = rounds ? before + narrow(tensor_sum(0, 0, x_.s, term))
                                : tensor_sum(before, 0, x_.s, term);
      }
    }
  }

  const Sample& x_;
  Kernel kernel_;
  float scale_;
  Outputs out_;
  Grid p_, ds_;  // of the current head
  Index head_ = 0, kv_ = 0;
};

}  // namespace

Outputs simulate(const Sample& sample, const Kernel& kernel) {
  return Simulation(sample, kernel).run();
}

}  // namespace fmha::reference::testing
