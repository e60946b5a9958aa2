#include "trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <stdexcept>
#include <tuple>

namespace fmha::test {
namespace {

constexpr std::uint16_t kUntouched = 0x7fff;  // NaN in both formats
constexpr double kInfinity = std::numeric_limits<double>::infinity();

int fraction_bits(fmha_type type) { return type == FMHA_FP16 ? 10 : 7; }
int infinity_code(fmha_type type) { return type == FMHA_FP16 ? 0x7c00 : 0x7f80; }

// Takes the code of infinity for one more finite number, as rounding does.
double size_of(fmha_type type, int code) {
  const int bits = fraction_bits(type);
  const int bias = type == FMHA_FP16 ? 15 : 127;
  const int exponent = code >> bits;
  const int significand = code % (1 << bits) + (exponent > 0 ? 1 << bits : 0);
  return std::ldexp(significand, std::max(exponent, 1) - bias - bits);
}

std::vector<double> all_sizes(fmha_type type) {
  std::vector<double> sizes;
  for (int code = 0; code <= infinity_code(type); ++code) sizes.push_back(size_of(type, code));
  return sizes;
}

bool sees(const Case& c, std::int64_t query, std::int64_t key) {
  const std::int64_t ahead = key - query - (c.alignment == FMHA_BOTTOM_RIGHT ? c.s_k - c.s : 0);
  return (c.left < 0 || -ahead <= c.left) && (c.right < 0 || ahead <= c.right);
}

// Rows are numbered through all batch entries and heads.
class BruteForce {
 public:
  explicit BruteForce(const Trial& trial)
      : c_(trial.c),
        q_(trial.q.values()),
        k_(trial.k.values()),
        v_(trial.v.values()),
        d_o_(trial.d_o.values()),
        answer_{zeros(d_o_), zeros(q_), zeros(k_), zeros(v_), {}} {}

  Answer solve() {
    for (std::int64_t row = 0; row < c_.b * c_.h * c_.s; ++row) solve_row(row);
    return answer_;
  }

 private:
  using Values = std::vector<double>;

  static Exact zeros(const Values& like) { return {Values(like.size()), Values(like.size())}; }

  static double dot(const Values& a, std::int64_t i, const Values& b, std::int64_t j,
                    std::int64_t n) {
    return std::inner_product(a.data() + i * n, a.data() + (i + 1) * n, b.data() + j * n, 0.0);
  }

  static void add(Exact& to, std::int64_t i, double weight, double mass, const Values& from,
                  std::int64_t j, std::int64_t n) {
    for (std::int64_t x = 0; x < n; ++x) {
      to.value[i * n + x] += weight * from[j * n + x];
      to.mass[i * n + x] += mass * std::abs(from[j * n + x]);
    }
  }

  void solve_row(std::int64_t row) {
    const std::int64_t first_key = row / c_.s / (c_.h / c_.h_k) * c_.s_k;
    std::vector<std::pair<std::int64_t, double>> scores;
    double top = -kInfinity;
    for (std::int64_t j = 0; j < c_.s_k; ++j) {
      if (!sees(c_, row % c_.s, j)) continue;
      scores.emplace_back(first_key + j, c_.scale * dot(q_, row, k_, first_key + j, c_.d));
      top = std::max(top, scores.back().second);
    }
    double sum = 0;
    for (const auto& [key, score] : scores) sum += std::exp(score - top);
    answer_.lse.push_back(top + std::log(sum));

    // An fp16 weight below the normal range is rounded as coarsely as the smallest normal one.
    const double least = c_.type == FMHA_FP16 ? 0x1p-14 : 0x1p-126;
    for (const auto& [key, score] : scores) {
      const double p = std::exp(score - top) / sum;
      add(answer_.o, row, p, p + least, v_, key, c_.d_v);
      add(answer_.dv, key, p, p + least, d_o_, row, c_.d_v);
    }
    const double delta = dot(d_o_, row, answer_.o.value, row, c_.d_v);
    double delta_mass = 0;
    for (std::int64_t x = row * c_.d_v; x < (row + 1) * c_.d_v; ++x) {
      delta_mass += std::abs(d_o_[x]) * answer_.o.mass[x];
    }
    for (const auto& [key, score] : scores) {
      const double p = std::exp(score - top) / sum;
      const double ds = p * (dot(d_o_, row, v_, key, c_.d_v) - delta);
      const double mass = std::abs(c_.scale) * (std::abs(ds) + p * delta_mass + least);
      add(answer_.dq, row, c_.scale * ds, mass, k_, key, c_.d);
      add(answer_.dk, key, c_.scale * ds, mass, q_, row, c_.d);
    }
  }

  Case c_;
  Values q_, k_, v_, d_o_;
  Answer answer_;
};

}  // namespace

double decode(fmha_type type, std::uint16_t code) {
  const int size = code & 0x7fff;
  if (size > infinity_code(type)) return std::numeric_limits<double>::quiet_NaN();
  const double value = size == infinity_code(type) ? kInfinity : size_of(type, size);
  return code == size ? value : -value;
}

std::uint16_t encode(fmha_type type, double value) {
  static const std::vector<double> kSizes[] = {all_sizes(FMHA_FP16), all_sizes(FMHA_BF16)};
  const std::vector<double>& sizes = kSizes[type == FMHA_FP16 ? 0 : 1];
  const double size = std::min(std::abs(value), sizes.back());
  auto code = std::lower_bound(sizes.begin(), sizes.end(), size) - sizes.begin();
  if (code > 0) {
    const double middle = (sizes[code - 1] + sizes[code]) / 2;
    if (size < middle || (size == middle && code % 2 == 1)) --code;
  }
  return static_cast<std::uint16_t>(code + (std::signbit(value) ? 0x8000 : 0));
}

std::string describe(const Case& c) {
  return fmt::format(
      "{} b={} h={} h_k={} s={} s_k={} d={} d_v={} scale={} mask={}:{},{} storage={},{} seed={}",
      c.type == FMHA_FP16 ? "fp16" : "bf16", c.b, c.h, c.h_k, c.s, c.s_k, c.d, c.d_v, c.scale,
      c.alignment == FMHA_TOP_LEFT ? 't' : 'b', c.left, c.right, static_cast<int>(c.inputs),
      static_cast<int>(c.outputs), c.seed);
}

Tensor::Tensor(fmha_type type, Storage storage, std::int64_t b, std::int64_t h, std::int64_t rows,
               std::int64_t columns)
    : type_(type) {
  if (storage == Storage::kBhsd) {
    strides_ = {h * rows * columns, rows * columns, columns, 1};
  } else if (storage == Storage::kBshd) {
    strides_ = {h * rows * columns, columns, h * columns, 1};
  } else {
    const std::int64_t head = (rows + 3) * (columns + 1);
    strides_ = {h * head + 5, head, 1, rows + 3};
  }
  codes_.assign(b * strides_.batch, kUntouched);
  for (std::int64_t i = 0; i < b * h * rows * columns; ++i) {
    const std::int64_t row = i / columns;
    offsets_.push_back(row / rows / h * strides_.batch + row / rows % h * strides_.head +
                       row % rows * strides_.row + i % columns * strides_.column);
  }
}

std::vector<double> Tensor::values() const {
  std::vector<double> all(size());
  for (std::size_t i = 0; i < size(); ++i) all[i] = get(i);
  return all;
}

bool Tensor::padding_is_untouched() const {
  std::vector<std::uint16_t> rest = codes_;
  for (const std::int64_t offset : offsets_) rest[offset] = kUntouched;
  return rest == std::vector<std::uint16_t>(rest.size(), kUntouched);
}

Trial::Trial(const Case& c)
    : c(c),
      q(c.type, c.inputs, c.b, c.h, c.s, c.d),
      k(c.type, c.inputs, c.b, c.h_k, c.s_k, c.d),
      v(c.type, c.inputs, c.b, c.h_k, c.s_k, c.d_v),
      o(c.type, c.outputs, c.b, c.h, c.s, c.d_v),
      d_o(c.type, c.inputs, c.b, c.h, c.s, c.d_v),
      dq(c.type, c.outputs, c.b, c.h, c.s, c.d),
      dk(c.type, c.outputs, c.b, c.h_k, c.s_k, c.d),
      dv(c.type, c.outputs, c.b, c.h_k, c.s_k, c.d_v),
      lse(c.b * c.h * c.s, std::numeric_limits<float>::quiet_NaN()) {
  std::mt19937 random(c.seed);
  std::normal_distribution<double> normal;
  for (Tensor* input : {&q, &k, &v, &d_o}) {
    for (std::size_t i = 0; i < input->size(); ++i) input->set(i, normal(random));
  }
}

fmha_problem Trial::problem(fmha_direction direction) const {
  fmha_problem p{};
  p.struct_size = sizeof p;
  p.direction = direction;
  p.input_type = p.output_type = c.type;
  p.write_lse = write_lse ? 1 : 0;
  std::tie(p.b, p.h, p.h_k, p.s, p.s_k) = std::tie(c.b, c.h, c.h_k, c.s, c.s_k);
  std::tie(p.d, p.d_v, p.scale) = std::tie(c.d, c.d_v, c.scale);
  std::tie(p.mask_left, p.mask_right, p.mask_alignment) = std::tie(c.left, c.right, c.alignment);
  std::tie(p.q, p.k, p.v, p.o) = std::tuple(q.strides(), k.strides(), v.strides(), o.strides());
  std::tie(p.d_o, p.dq, p.dk, p.dv) =
      std::tuple(d_o.strides(), dq.strides(), dk.strides(), dv.strides());
  return p;
}

void Trial::run(const fmha_backend& backend, fmha_direction direction, int threads) {
  const fmha_problem wanted = problem(direction);
  fmha_options options{};
  options.struct_size = sizeof options;
  options.sm_count = threads;
  fmha_plan* plan = nullptr;
  fmha_plan_info info{};
  info.struct_size = sizeof info;
  fmha_message message{};
  if (backend.prepare(&wanted, &options, &plan, &info, &message) != FMHA_OK) {
    throw std::runtime_error(message.text);
  }

  std::vector<std::uint8_t> workspace(info.workspace_bytes + 1, 0xff);
  fmha_buffers buffers{};
  buffers.struct_size = sizeof buffers;
  buffers.q = q.codes().data();
  buffers.k = k.codes().data();
  buffers.v = v.codes().data();
  buffers.o = o.codes().data();
  buffers.lse = lse.data();
  buffers.d_o = d_o.codes().data();
  buffers.dq = dq.codes().data();
  buffers.dk = dk.codes().data();
  buffers.dv = dv.codes().data();
  buffers.workspace = workspace.data();
  const fmha_status status = backend.run(plan, &buffers, nullptr, &message);
  backend.release(plan);
  if (status != FMHA_OK) throw std::runtime_error(message.text);
  if (workspace.back() != 0xff) throw std::runtime_error("a write past the workspace");
}

Answer brute_force(const Trial& trial) { return BruteForce(trial).solve(); }

}  // namespace fmha::test
