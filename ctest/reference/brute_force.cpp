#include "brute_force.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace fmha::reference::testing {
namespace {

constexpr double kE = 0x1p-24;

double sq(double x) { return x * x; }
double drift(Index n) { return sq(kE * (4 + static_cast<double>(n) / 16)); }

struct Dot {
  double value = 0, magnitude = 0;
};

struct Score {
  Index key = 0;
  double p = 0, vp = 0, dp = 0, vdp = 0;
};

class BruteForce {
 public:
  BruteForce(const Sample& sample, Magnitude magnitude)
      : x_(sample),
        magnitude_(magnitude),
        rounding_(sq(x_.element == Element::kFp16 ? 0x1p-11 : 0x1p-8) / 3),
        floor_(sq(x_.element == Element::kFp16 ? 0x1p-25 : 0x1p-126) / 3),
        value_(x_.zeros()),
        variance_(x_.zeros()),
        coherent_(value_[kDk]) {}

  Answer solve() {
    for (Index head = 0; head < x_.b * x_.h; ++head) {
      Outputs share = x_.zeros();
      for (Index i = 0; i < x_.s; ++i) {
        const std::vector<Score> row = softmax(head, i);
        output(head, i, row);
        gradients(head, i, row, share);
      }
      add_share(x_.kv_head(head), share);
    }
    for (std::size_t n = 0; n < coherent_.values.size(); ++n) {
      variance_[kDk].values[n] += drift(x_.s_k + x_.d_v) * sq(coherent_.values[n]);
    }
    for (const Which which : {kDq, kDk, kDv}) {
      for (std::size_t n = 0; n < value_[which].values.size(); ++n) {
        variance_[which].values[n] +=
            last(value_[which].values[n], which == kDq ? x_.s_k : query_terms());
      }
    }
    for (const Which which : {kO, kDq, kDk, kDv}) {
      for (double& v : variance_[which].values) v = std::max<double>(std::sqrt(v), FLT_MIN);
    }
    return {value_, variance_};
  }

 private:
  Index query_terms() const { return x_.s * x_.h / x_.h_k; }
  double last(double value, Index n) const { return (rounding_ + drift(n)) * sq(value) + floor_; }

  Dot dot(const Grid& a, Index head, Index i, const Grid& b, Index kv_head, Index j) const {
    Dot result;
    double a_energy = 0;
    double b_energy = 0;
    for (Index c = 0; c < a.columns; ++c) {
      result.value += a(head, i, c) * b(kv_head, j, c);
      result.magnitude += std::abs(a(head, i, c) * b(kv_head, j, c));
      a_energy += sq(a(head, i, c));
      b_energy += sq(b(kv_head, j, c));
    }
    if (magnitude_ == Magnitude::kRowLengths) result.magnitude = std::sqrt(a_energy * b_energy);
    return result;
  }

  std::vector<Score> softmax(Index head, Index i) {
    std::vector<Score> row;
    long double total = 0;  // wide enough for exp with no offset
    for (Index j = 0; j < x_.s_k; ++j) {
      if (!x_.sees(i, j)) continue;
      row.push_back({j});
      total += expl(x_.scale * dot(x_.q, head, i, x_.k, x_.kv_head(head), j).value);
    }
    value_[kLse](head, i, 0) = static_cast<double>(logl(total));
    for (Score& score : row) {
      const Dot qk = dot(x_.q, head, i, x_.k, x_.kv_head(head), score.key);
      const Dot dp = dot(x_.d_o, head, i, x_.v, x_.kv_head(head), score.key);
      score.p = static_cast<double>(expl(x_.scale * qk.value) / total);
      score.vp = (rounding_ + sq(4 * kE * x_.scale * qk.magnitude)) * sq(score.p);
      score.dp = dp.value;
      score.vdp = sq(4 * kE * dp.magnitude);
    }
    return row;
  }

  void output(Index head, Index i, const std::vector<Score>& row) {
    double top = 0;
    for (const Score& score : row) top = std::max(top, score.p);
    for (Index c = 0; c < x_.d_v; ++c) {
      for (const Score& score : row) {
        const double v = x_.v(x_.kv_head(head), score.key, c);
        value_[kO](head, i, c) += score.p * v;
        variance_[kO](head, i, c) += (score.vp + floor_ * sq(top)) * sq(v);
      }
      variance_[kO](head, i, c) += last(value_[kO](head, i, c), x_.s_k);
    }
  }

  void gradients(Index head, Index i, const std::vector<Score>& row, Outputs& share) {
    const Index kv = x_.kv_head(head);
    const double scale = x_.scale;
    double delta = 0;
    double vd = 0;
    for (const Score& score : row) {
      delta += score.p * score.dp;
      vd += score.p * score.vdp;
    }
    vd += drift(x_.s_k + x_.d_v) * sq(delta);
    for (Index c = 0; c < x_.d_v; ++c) vd += sq(x_.d_o(head, i, c)) * variance_[kO](head, i, c);

    std::vector<double> mean_key(x_.d);
    for (const auto& [j, p, vp, dp, vdp] : row) {
      const double g = dp - delta;
      const double vds =
          sq(scale) * ((2 * vp + floor_) * sq(g) + sq(p) * vdp) + floor_ * std::max(sq(scale), 1.0);
      for (Index c = 0; c < x_.d; ++c) {
        value_[kDq](head, i, c) += scale * p * g * x_.k(kv, j, c);
        variance_[kDq](head, i, c) += vds * sq(x_.k(kv, j, c));
        mean_key[c] += p * x_.k(kv, j, c);
        share[kDk](kv, j, c) += scale * p * g * x_.q(head, i, c);
        variance_[kDk](kv, j, c) += (vds + sq(scale * p) * vd) * sq(x_.q(head, i, c));
        coherent_(kv, j, c) += scale * p * delta * x_.q(head, i, c);
      }
      for (Index c = 0; c < x_.d_v; ++c) {
        share[kDv](kv, j, c) += p * x_.d_o(head, i, c);
        variance_[kDv](kv, j, c) += (vp + floor_) * sq(x_.d_o(head, i, c));
      }
    }
    for (Index c = 0; c < x_.d; ++c) variance_[kDq](head, i, c) += vd * sq(scale * mean_key[c]);
  }

  void add_share(Index kv, const Outputs& share) {
    for (const Which which : {kDk, kDv}) {
      for (Index j = 0; j < x_.s_k; ++j) {
        for (Index c = 0; c < share[which].columns; ++c) {
          value_[which](kv, j, c) += share[which](kv, j, c);
          if (x_.h > x_.h_k)
            variance_[which](kv, j, c) += last(share[which](kv, j, c), query_terms());
        }
      }
    }
  }

  const Sample& x_;
  Magnitude magnitude_;
  double rounding_, floor_;
  Outputs value_, variance_;
  Grid coherent_;  // c (P * D)^T Q
};

}  // namespace

Answer brute_force(const Sample& sample, Magnitude magnitude) {
  return BruteForce(sample, magnitude).solve();
}

}  // namespace fmha::reference::testing
