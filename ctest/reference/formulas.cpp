#include "formulas.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <utility>

#include "brute_force.hpp"

namespace fmha::reference::testing {
namespace {

constexpr double kE = 0x1p-24;
constexpr double kTau = 0x1p-11;

double sq(double x) { return x * x; }
double drift(Index n) { return sq(kE * (4 + static_cast<double>(n) / 16)); }

// Padding is NaN, and does not count.
double mean_square(const Grid& grid) {
  double sum = 0;
  double count = 0;
  for (const double x : grid.values) {
    if (std::isnan(x)) continue;
    sum += sq(x);
    ++count;
  }
  return count > 0 ? sum / count : 0;
}

struct Uncertain : Score {
  double product_error = 0, error = 0, vdp = 0;
};

struct SinkTerms {
  double spread = 0, common = 0, energy = 0, rows = 0;
};

class Formulas {
 public:
  Formulas(const Sample& sample, Magnitude magnitude)
      : x_(sample),
        magnitude_(magnitude),
        rounding_(sq(x_.element == Element::kFp16 ? 0x1p-11 : 0x1p-8) / 3),
        floor_(sq(x_.element == Element::kFp16 ? 0x1p-25 : 0x1p-126) / 3),
        rescale_(256.0 / (256 - x_.drop_256ths)),
        altered_(x_.soft_cap > 0 || x_.bias_owner != Owner::kNone || !x_.slopes.empty()),
        value_(brute_force(x_).value),
        variance_(x_.zeros()),
        share_(x_.zeros()),
        coherent_(x_.zeros()),
        row_errors_(x_.b * x_.h, x_.s, 1),
        sink_terms_(x_.h) {}

  Answer solve() {
    for (const Part& part : x_.parts()) {
      for (Index i = 0; i < part.queries; ++i) {
        const std::vector<Uncertain> row = uncertain_row(part, i);
        output(part, i, row);
        gradients(part, i, row);
      }
      add_share(part);
      if (part.ends_group()) finish_group(part);
    }
    Outputs sigma = x_.zeros();
    for (const Which which : {kO, kLse, kDq, kDk, kDv, kDbias}) to_sigma(which, sigma[which]);
    for (Index head = 0; head < sigma[kDsinks].heads; ++head) {
      const SinkTerms& sum = sink_terms_[head];
      const double variance = sum.spread + sq(sum.common) +
                              sq(kE) * sum.rows * (sum.energy + sq(value_[kDsinks].values[head]));
      sigma[kDsinks].values[head] = std::max<double>(std::sqrt(variance), FLT_MIN);
    }
    if (!x_.v_in_k) return {value_, sigma};
    Outputs value = value_;
    fold_dv(x_, value);
    const Grid of_dv = std::exchange(sigma[kDv], {});
    for (Index n = 0; n < std::ssize(of_dv.values); ++n) {
      double& own = sigma[kDk](0, n / x_.d_v, n % x_.d_v);
      const double sum = value[kDk](0, n / x_.d_v, n % x_.d_v);
      own = std::sqrt(sq(own) + sq(of_dv.values[n]) + rounding_ * sq(sum));
    }
    return {value, sigma};
  }

 private:
  Index query_terms(const Part& part) const { return part.queries * x_.h / x_.h_k; }
  double last(double value, Index n) const { return (rounding_ + drift(n)) * sq(value) + floor_; }
  double vp(double p, double error) const { return (rounding_ + std::min(sq(error), 1.0)) * sq(p); }

  // L
  double row_error(const Part& part, Index i) const { return part.of_query(row_errors_, i, 0); }

  double magnitude(const Part& part, const Grid& a, Index i, const Grid& b, Index j) const {
    double terms = 0;
    double a_energy = 0;
    double b_energy = 0;
    for (Index c = 0; c < a.columns; ++c) {
      terms += std::abs(part.of_query(a, i, c) * part.of_key(b, j, c));
      a_energy += sq(part.of_query(a, i, c));
      b_energy += sq(part.of_key(b, j, c));
    }
    return magnitude_ == Magnitude::kRowLengths ? std::sqrt(a_energy * b_energy) : terms;
  }

  Uncertain with_errors(const Part& part, Index i, const Score& score) const {
    if (std::isinf(score.bias)) return {score};
    const double product_error = kE * std::abs(x_.scale) *
                                 (4 * magnitude(part, x_.q, i, x_.k, score.key) +
                                  static_cast<double>(x_.d) / 16 * std::abs(score.product));
    return {
        score, product_error,
        product_error + 4 * kE * std::abs(score.bias) + kTau * x_.soft_cap * std::abs(score.tanh),
        sq(4 * kE * score.keep * magnitude(part, x_.d_o, i, x_.v, score.key))};
  }

  std::vector<Uncertain> uncertain_row(const Part& part, Index i) {
    const Softmax softmax = softmax_of(part, i);
    const double lse = softmax.lse;
    std::vector<Uncertain> row;
    double error = 0;
    double top = sink_weight_ = softmax.sink_weight;
    key_share_ = 0;
    for (const Score& score : softmax.scores) {
      key_share_ += score.p;
      error += score.p * row.emplace_back(with_errors(part, i, score)).error;
      top = std::max(top, score.p);
    }
    if (std::isinf(lse)) return row;

    const double of_offset = sq(2 * kE) * (sq(lse) + sq(std::log(0x1p15 / top)));
    part.of_query(variance_[kLse], i, 0) = sq(error) + of_offset + drift(part.keys);
    if (key_share_ == 0) return row;
    part.of_query(row_errors_, i, 0) = std::sqrt(sq(error / key_share_) + of_offset);
    const double weight = 1 / (rounding_ + sq(row_error(part, i)));
    group_error_ += weight * row_error(part, i);
    group_weight_ += weight;
    return row;
  }

  // rowmax(P), as it would be with no sink
  double top_of(const std::vector<Uncertain>& row) const {
    double top = 0;
    for (const Uncertain& each : row) top = std::max(top, each.p);
    return top == 0 ? 0 : top / key_share_;
  }

  void output(const Part& part, Index i, const std::vector<Uncertain>& row) {
    const double top = top_of(row);
    const double offset = std::max(top * key_share_, sink_weight_);
    const double rho = std::abs(round_to(x_.element, rescale_) / rescale_ - 1);
    for (Index c = 0; c < x_.d_v; ++c) {
      const double value = part.of_query(value_[kO], i, c);
      double& variance = part.of_query(variance_[kO], i, c);
      for (const Uncertain& each : row) {
        const double v = each.keep * part.of_key(x_.v, each.key, c);
        variance += (vp(each.p, each.error) + floor_ * sq(offset)) * sq(v);
      }
      variance += last(value, part.keys) +
                  sq(((altered_ ? 1 : sink_weight_) * row_error(part, i) + rho * top) * value);
    }
  }

  void gradients(const Part& part, Index i, const std::vector<Uncertain>& row) {
    const double scale = x_.scale;
    double delta = 0;
    double vd = 0;
    const double top = top_of(row);
    for (const Uncertain& each : row) {
      delta += each.p * each.dp;
      vd += each.p * each.vdp;
    }
    const double delta_drift = (std::sqrt(drift(part.keys + x_.d_v)) +
                                (x_.drop_256ths > 0 ? std::sqrt(3 * rounding_) * top : 0)) *
                               delta;
    vd += sq(delta_drift) + rounding_ * top * sq(delta);
    double terms = 0;
    for (Index c = 0; c < x_.d_v; ++c) {
      vd += sq(part.of_query(x_.d_o, i, c)) * part.of_query(variance_[kO], i, c);
      terms += sq(part.of_query(x_.d_o, i, c) * part.of_query(value_[kO], i, c));
    }
    const double common =
        delta_drift + std::copysign(std::sqrt(rounding_ * std::min(sq(4 * delta), terms)), delta);
    if (sink_weight_ > 0 && key_share_ > 0) {
      const double moved = std::sqrt(part.of_query(variance_[kLse], i, 0)) * delta;
      SinkTerms& sum = sink_terms_[part.head];
      sum.spread += sq(sink_weight_) * (vd + sq(moved));
      sum.common += sink_weight_ * (common + moved);
      sum.energy += sq(sink_weight_ * delta);
      ++sum.rows;
    }

    std::vector<double> mean_key(x_.d);
    double lost_kept = 0, lost_dropped = 0;
    for (const Uncertain& each : row) {
      const Index j = each.key;
      const double p = each.p, t = each.tanh, keep = each.keep;
      const double g = each.dp - delta;
      const double vp = this->vp(p, each.error + (altered_ ? row_error(part, i) : 0));
      const double vz = (2 * vp + floor_) * (sq(g) + vd) + sq(p) * each.vdp;
      if (x_.bias_owner != Owner::kNone) {
        const double unscaling = scale == 0 ? 1 : std::max(1 / sq(scale), 1.0);
        part.of_query(variance_[kDbias], i, j) =
            vz + sq(p) * vd + sq(rescale_) * floor_ * unscaling;
      }
      const double f =
          t == 0 ? 0
                 : std::min(2 * kTau * sq(t) + 2 * std::abs(t) * each.product_error / x_.soft_cap,
                            1.0);
      const double steepest = 1 - sq(t) + f;
      const double ds = scale * p * g * (1 - sq(t));
      const double vds = sq(scale) * (sq(steepest) * vz + sq(f * p) * (sq(g) + vd)) +
                         sq(rescale_) * floor_ * std::max(sq(scale), 1.0);
      const double lost_p = std::min(p, std::sqrt(3 * floor_));
      const double spacing = 2 * std::sqrt(3 * floor_);
      const double off = std::max({std::abs(std::remainder(p, spacing)),
                                   std::abs(std::remainder(p * keep, spacing)), spacing / 8});
      const double most_lost = rescale_ * std::sqrt(3 * floor_) * std::max(std::abs(scale), 1.0);
      const double lost_ds =
          scale * lost_p * g * (1 - sq(t)) + std::clamp(ds, -most_lost, most_lost);
      (keep > 0 ? lost_kept : lost_dropped) += lost_ds;
      for (Index c = 0; c < x_.d; ++c) {
        const double k = part.of_key(x_.k, j, c);
        const double q = part.of_query(x_.q, i, c);
        part.of_query(variance_[kDq], i, c) += vds * sq(k);
        mean_key[c] += steepest * p * k;
        part.of_key(share_[kDk], j, c) += ds * q;
        part.of_key(variance_[kDk], j, c) += (vds + sq(scale * steepest * p) * vd) * sq(q);
        part.of_key(coherent_[kDk], j, c) +=
            (scale * p * (steepest * common + f * g) + lost_ds / 4) * q;
      }
      for (Index c = 0; c < x_.d_v; ++c) {
        const double d_o = keep * part.of_query(x_.d_o, i, c);
        part.of_key(share_[kDv], j, c) += p * d_o;
        part.of_key(variance_[kDv], j, c) += (vp + sq(off)) * sq(d_o);
        part.of_key(coherent_[kDv], j, c) += lost_p / 4 * d_o;
      }
    }
    const double lost =
        x_.element == Element::kFp16 ? std::abs(lost_kept) + std::abs(lost_dropped) : 0;
    const std::vector<double> in_step = keys_in_step(part, i, row);
    for (Index c = 0; c < x_.d; ++c) {
      part.of_query(variance_[kDq], i, c) += sq(lost / 4) * in_step[c];
      const double dq = part.of_query(value_[kDq], i, c);
      part.of_query(variance_[kDq], i, c) +=
          vd * sq(scale * mean_key[c]) + last(dq, part.keys) + sq(row_error(part, i) * dq);
    }
  }

  // mean(K)^2 + along^2
  std::vector<double> keys_in_step(const Part& part, Index i,
                                   const std::vector<Uncertain>& row) const {
    const auto count = static_cast<double>(row.size());
    std::vector<double> mean(x_.d), variance(x_.d), result(x_.d);
    double of_scores = 0;
    for (Index c = 0; c < x_.d; ++c) {
      for (const Uncertain& each : row) mean[c] += part.of_key(x_.k, each.key, c) / count;
      double magnitude = 0;
      for (const Uncertain& each : row) {
        magnitude += std::abs(part.of_key(x_.k, each.key, c)) / count;
        variance[c] += sq(part.of_key(x_.k, each.key, c) - mean[c]) / count;
      }
      variance[c] = std::min(variance[c], 2 * sq(magnitude));
      of_scores += sq(part.of_query(x_.q, i, c)) * variance[c];
    }
    for (Index c = 0; c < x_.d; ++c) {
      const double covariance = part.of_query(x_.q, i, c) * variance[c];
      result[c] = sq(mean[c]) + (of_scores > 0 ? sq(covariance) / of_scores : 0);
    }
    return result;
  }

  template <class Visit>
  void for_each_key_element(const Part& part, Visit visit) {
    for (const Which which : {kDk, kDv}) {
      for (Index j = 0; j < part.keys; ++j) {
        for (Index c = 0; c < value_[which].columns; ++c) visit(which, j, c);
      }
    }
  }

  void add_share(const Part& part) {
    for_each_key_element(part, [&](Which which, Index j, Index c) {
      const double share = std::exchange(part.of_key(share_[which], j, c), 0);
      if (x_.h > x_.h_k && x_.topk == 0)
        part.of_key(variance_[which], j, c) += last(share, query_terms(part));
    });
  }

  void finish_group(const Part& part) {
    const double typical = group_weight_ > 0 ? group_error_ / group_weight_ : 0;
    group_error_ = group_weight_ = 0;
    for_each_key_element(part, [&](Which which, Index j, Index c) {
      const double value = part.of_key(value_[which], j, c);
      double& variance = part.of_key(variance_[which], j, c);
      variance += last(value, query_terms(part)) + sq(typical * value);
      variance += sq(part.of_key(coherent_[which], j, c));
    });
  }

  // Off a lattice.
  double flatness() const {
    const double variance =
        sq(x_.scale) * static_cast<double>(x_.d) * mean_square(x_.q) * mean_square(x_.k);
    return std::exp(-sq(std::numbers::pi) * variance / (6 * rounding_));
  }

  void to_sigma(Which which, Grid& sigma) const {
    const bool by_key = which == kDk || which == kDv;
    const Index heads = by_key ? x_.h_k : x_.h;
    // With no query heads, nothing above has touched dK and dV.
    const double least = by_key && x_.h == 0 ? std::sqrt(floor_) : 0;
    const double ties = which == kDv ? std::sqrt(1 + 2 * flatness()) : 1;
    std::ranges::fill(sigma.values, HUGE_VAL);
    for (const Sequence& own : x_.all_sequences()) {
      const Index count = (by_key ? own.keys : own.queries) * sigma.columns;
      for (Index head = own.batch * heads; head < (own.batch + 1) * heads; ++head) {
        const Index first =
            (head * sigma.rows + (by_key ? own.first_key : own.first_query)) * sigma.columns;
        for (Index n = first; n < first + count; ++n) {
          sigma.values[n] =
              ties * std::max<double>({std::sqrt(variance_[which].values[n]), least, FLT_MIN});
        }
      }
    }
  }

  const Sample& x_;
  Magnitude magnitude_;
  double rounding_, floor_, rescale_;
  bool altered_;
  const Outputs value_;
  Outputs variance_;
  Outputs share_;     // the current head's, of dK and dV
  Outputs coherent_;  // the errors of dK and dV that all rows have in common
  Grid row_errors_;
  std::vector<SinkTerms> sink_terms_;       // by head
  double sink_weight_ = 0, key_share_ = 0;  // of the current row
  double group_error_ = 0, group_weight_ = 0;
};

}  // namespace

Answer by_formulas(const Sample& sample, Magnitude magnitude) {
  return Formulas(sample, magnitude).solve();
}

}  // namespace fmha::reference::testing
