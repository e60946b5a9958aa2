#include "brute_force.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/dropout.hpp"

namespace fmha::test {
namespace {

using Values = std::vector<double>;

// Zero, and NaN in the padding.
Exact zeros(Values like) {
  for (double& x : like) x *= 0;
  return {like, Values(like.size())};
}

double dot(const Values& a, std::int64_t i, const Values& b, std::int64_t j, std::int64_t n) {
  return std::inner_product(a.data() + i * n, a.data() + (i + 1) * n, b.data() + j * n, 0.0);
}

void add(Exact& to, std::int64_t i, double weight, double mass, const Values& from, std::int64_t j,
         std::int64_t n) {
  for (std::int64_t x = 0; x < n; ++x) {
    to.value[i * n + x] += weight * from[j * n + x];
    to.mass[i * n + x] += mass * std::abs(from[j * n + x]);
  }
}

// `row` and `key` are numbered through all batch entries and heads, `i` and `j` within a sequence.
struct Query {
  std::int64_t sequence, head, i, row;
};

struct Score {
  std::int64_t j, key;
  double value, slope, gain;  // the soft cap's derivative, and dropout's factor
};

class BruteForce {
 public:
  explicit BruteForce(const Trial& trial)
      : trial_(trial),
        c_(trial.c),
        sequences_(sequences_of(c_)),
        q_(trial.q.values()),
        k_(trial.k.values()),
        v_(trial.v.values()),
        d_o_(trial.d_o.values()),
        answer_{zeros(d_o_),
                zeros(q_),
                zeros(k_),
                zeros(v_),
                zeros(Values(trial.dbias.size(), NAN)),
                Values(trial.lse.size(), NAN)} {
    for (const fmha_sequence& sequence : sequences_) {
      query_groups_ = std::max(query_groups_, (sequence.queries + 15) / 16 * 4);
      key_groups_ = std::max(key_groups_, (sequence.keys + 15) / 16 * 4);
    }
  }

  Answer solve() {
    for (std::int64_t n = 0; n < std::ssize(sequences_); ++n) {
      for (std::int64_t head = 0; head < c_.h; ++head) {
        const std::int64_t first =
            (sequences_[n].batch * c_.h + head) * c_.s + sequences_[n].first_query;
        for (std::int64_t i = 0; i < sequences_[n].queries; ++i) solve_row({n, head, i, first + i});
      }
    }
    return answer_;
  }

 private:
  double dropout_gain(const Query& query, std::int64_t j) const {
    if (c_.drop_256ths == 0) return 1;
    const auto group = [](std::int64_t x) { return x / 16 * 4 + x % 8 / 2; };
    const auto slot = [](std::int64_t x) { return x % 2 + x % 16 / 8 * 2; };
    const auto word = [](std::uint64_t x, int n) {
      return static_cast<std::uint32_t>(x >> 32 * n);
    };
    const std::uint64_t position =
        ((query.sequence * c_.h + query.head) * query_groups_ + group(query.i)) * key_groups_ +
        group(j);
    const auto [seed, offset] = trial_.drop_state;
    const auto words =
        cpu::philox({word(position, 0), word(position, 1), word(offset, 0), word(offset, 1)}, seed);
    const int kept = 256 - c_.drop_256ths;
    return static_cast<int>(words[slot(query.i)] >> 8 * slot(j) & 255) < kept ? 256.0 / kept : 0;
  }

  double bias(const Query& query, std::int64_t j) const {
    const fmha_sequence& sequence = sequences_[query.sequence];
    if (c_.bias == FMHA_ELEMENTWISE_BIAS) {
      const std::int64_t matrix = c_.shared_bias ? 0 : sequence.batch * c_.h + query.head;
      return trial_.bias.get((matrix * c_.s + sequence.first_query + query.i) * c_.s_k + j);
    }
    if (c_.bias == FMHA_NO_BIAS) return 0;
    const bool shifted = c_.alignment == FMHA_BOTTOM_RIGHT || (c_.left < 0 && c_.right < 0);
    const std::int64_t distance = query.i + (shifted ? sequence.keys - sequence.queries : 0) - j;
    const double slope = trial_.slopes[(c_.shared_bias ? 0 : query.sequence * c_.h) + query.head];
    return -slope * static_cast<double>(std::abs(distance));
  }

  std::vector<Score> visible_scores(const Query& query) const {
    const fmha_sequence& sequence = sequences_[query.sequence];
    const std::int64_t first_key = query.row / c_.s / (c_.h / c_.h_k) * c_.s_k + sequence.first_key;
    const std::int64_t shift =
        c_.alignment == FMHA_BOTTOM_RIGHT ? sequence.keys - sequence.queries : 0;
    std::vector<Score> scores;
    for (std::int64_t j = 0; j < sequence.keys; ++j) {
      const std::int64_t ahead = j - query.i - shift;
      if ((c_.left >= 0 && -ahead > c_.left) || (c_.right >= 0 && ahead > c_.right)) continue;
      double x = c_.scale * dot(q_, query.row, k_, first_key + j, c_.d);
      double slope = 1;
      if (c_.soft_cap > 0) {
        slope = std::pow(std::cosh(x / c_.soft_cap), -2);
        x = c_.soft_cap * std::tanh(x / c_.soft_cap);
      }
      x += bias(query, j);
      if (x != -HUGE_VAL) scores.push_back({j, first_key + j, x, slope, dropout_gain(query, j)});
    }
    return scores;
  }

  void solve_row(const Query& query) {
    const std::int64_t row = query.row;
    const std::vector<Score> scores = visible_scores(query);
    double top = -HUGE_VAL;
    for (const Score& score : scores) top = std::max(top, score.value);
    double sum = 0;
    for (const Score& score : scores) sum += std::exp(score.value - top);
    answer_.lse[row] = top + std::log(sum);

    // An fp16 weight below the normal range is rounded as coarsely as the smallest normal one.
    const double least = c_.type == FMHA_FP16 ? 0x1p-14 : 0x1p-126;
    for (const Score& score : scores) {
      const double p = std::exp(score.value - top) / sum;
      add(answer_.o, row, p * score.gain, (p + least) * score.gain, v_, score.key, c_.d_v);
      add(answer_.dv, score.key, p * score.gain, (p + least) * score.gain, d_o_, row, c_.d_v);
    }
    const double delta = dot(d_o_, row, answer_.o.value, row, c_.d_v);
    double delta_mass = 0;
    for (std::int64_t x = row * c_.d_v; x < (row + 1) * c_.d_v; ++x) {
      delta_mass += std::abs(d_o_[x]) * answer_.o.mass[x];
    }
    if (c_.dbias) std::fill_n(answer_.dbias.value.begin() + row * c_.s_k, c_.s_k, 0.0);
    for (const Score& score : scores) {
      const double p = std::exp(score.value - top) / sum;
      const double ds = p * (score.gain * dot(d_o_, row, v_, score.key, c_.d_v) - delta);
      const double ds_mass = std::abs(ds) + p * delta_mass;
      if (c_.dbias) {
        answer_.dbias.value[row * c_.s_k + score.j] = ds;
        answer_.dbias.mass[row * c_.s_k + score.j] = ds_mass + least;
      }
      const double weight = c_.scale * ds * score.slope;
      const double mass = std::abs(c_.scale) * (ds_mass * score.slope + least);
      add(answer_.dq, row, weight, mass, k_, score.key, c_.d);
      add(answer_.dk, score.key, weight, mass, q_, row, c_.d);
    }
  }

  const Trial& trial_;
  const Case& c_;
  std::vector<fmha_sequence> sequences_;
  std::int64_t query_groups_ = 0, key_groups_ = 0;
  Values q_, k_, v_, d_o_;
  Answer answer_;
};

}  // namespace

Answer brute_force(const Trial& trial) { return BruteForce(trial).solve(); }

}  // namespace fmha::test
