#include "sample.hpp"

#include <fmt/core.h>

#include <Eigen/Core>
#include <algorithm>
#include <numeric>
#include <random>
#include <tuple>

namespace fmha::reference::testing {
namespace {

std::uint16_t encode(Element element, double x) {
  using Eigen::numext::bit_cast;
  const auto single = static_cast<float>(x);
  return element == Element::kFp16 ? bit_cast<std::uint16_t>(Eigen::half(single))
                                   : bit_cast<std::uint16_t>(Eigen::bfloat16(single));
}

double draw(Fill fill, std::mt19937& random) {
  std::normal_distribution<double> normal;
  switch (fill) {
    case Fill::kUniform:
      return std::uniform_real_distribution<double>()(random);
    case Fill::kInteger:
      return std::uniform_int_distribution<int>(-2, 2)(random);
    case Fill::kSharp:
      return 4 * normal(random);
    case Fill::kOutliers:
      return normal(random) * (random() % 1000 == 0 ? 10 : 1);
    case Fill::kConstant:
      return 0.7;
    case Fill::kWide:
      return std::uniform_real_distribution<double>(-448, 448)(random);
    default:
      return normal(random);
  }
}

// Gives channel 0 of Q and K control of the scores: near -120, 120 or -60,000, or rising by 40
// along the keys.
void steer(Sample& sample, Fill fill) {
  for (Grid* grid : {&sample.q, &sample.k}) {
    for (double& x : grid->values) x *= 0.1;
    for (Index head = 0; head < grid->heads; ++head) {
      for (Index i = 0; i < grid->rows; ++i) {
        const double rise = 40 * static_cast<double>(i) / static_cast<double>(grid->rows);
        const double level = fill == Fill::kVeryLow ? -60'000 : fill == Fill::kLow ? -120 : 120;
        const double score = fill == Fill::kRamp ? rise : level;
        (*grid)(head, i, 0) = grid == &sample.q ? 8 / sample.scale : score / 8;
      }
    }
  }
}

void make_waves(Sample& sample) {
  double phase = 0;
  for (Grid* grid : {&sample.q, &sample.k, &sample.v, &sample.d_o}) {
    for (double& x : grid->values) x = std::sin(++phase);
  }
}

// The first and the last channel add 100 and -100 to every score.
void make_cancelling(Sample& sample) {
  for (Grid* grid : {&sample.q, &sample.k}) {
    for (Index n = 0; n < std::ssize(grid->values); n += sample.d) {
      const double size = std::sqrt(100 / sample.scale);
      grid->values[n] = size;
      grid->values[n + sample.d - 1] = grid == &sample.q ? size : -size;
    }
  }
}

double to_codes(Grid& grid, const Shape& shape) {
  double most = 0;
  for (const double x : grid.values) most = std::max(most, std::abs(x));
  const double scale =
      shape.scaled && most > 0 ? static_cast<float>(most / largest_of(shape.narrow)) : 1;
  for (double& x : grid.values) x = round_to(shape.narrow, x / scale);
  return scale;
}

void draw_bias(Sample& x, std::mt19937& random) {
  const std::array<Index, 4> matrices = {0, 1, x.h, x.b * x.h};
  x.bias = Grid(matrices[static_cast<int>(x.bias_owner)], x.s, x.longest_keys);
  for (Index n = 0; n < std::ssize(x.bias.values); ++n) {
    const Index row = n / x.longest_keys;
    const bool leading = row % 3 == 1 && n % x.longest_keys < x.longest_keys * 2 / 3;
    const bool hidden = x.masked_bias && (leading || row % 7 == 3 || random() % 8 == 0);
    x.bias.values[n] = hidden ? -HUGE_VAL : round_to(x.element, draw(Fill::kNormal, random));
  }
}

// A little smaller than the scores need, and with whole rows of zeros.
void draw_mask(Sample& x, std::mt19937& random) {
  using Kind = Pattern::Kind;
  if (x.pattern < Kind::kTree) return;
  const Index blocks = x.pattern == Kind::kBlocks ? std::max(x.s, x.s_k) / x.pattern_a : 0;
  const Index entries = x.pattern == Kind::kElements ? x.b : std::ssize(x.all_sequences());
  x.mask = x.pattern == Kind::kBlocks ? Grid(entries * x.h, blocks, blocks)
                                      : Grid(entries * x.h, x.s - x.s / 16, x.s_k - x.s_k / 16);
  for (Index n = 0; n < std::ssize(x.mask.values); ++n) {
    const bool hidden = n / x.mask.columns % 7 == 5 || random() % 3 != 0;
    x.mask.values[n] = hidden ? 0 : static_cast<double>(1 + random() % 255);
  }
}

void draw_sinks(Sample& x, std::mt19937& random) {
  for (Index head = 0; x.has_sinks && head < x.h; ++head) {
    const double even = std::log(static_cast<double>(x.longest_keys + 1));
    x.sinks.push_back(head == 4 ? -INFINITY
                                : static_cast<float>(even + draw(Fill::kNormal, random)));
  }
}

// Distinct keys in no order, among them some that the mask hides and some that do not exist.
void draw_lists(Sample& x, std::mt19937& random) {
  std::vector<std::int32_t> pool(x.topk > 0 ? std::max(x.s_k, x.topk) + 2 : 0);
  std::iota(pool.begin(), pool.end(), -1);
  if (x.topk > 0) pool.insert(pool.end(), {-1, INT32_MIN, INT32_MAX});
  for (Index row = 0; row < x.b * x.h_k * x.s; ++row) {
    std::ranges::shuffle(pool, random);
    x.indices.insert(x.indices.end(), pool.begin(), pool.begin() + x.topk);
  }
}

void take_values_from_keys(Sample& x) {
  for (Index n = 0; n < std::ssize(x.v.values); ++n) x.v.values[n] = x.k(0, n / x.d_v, n % x.d_v);
  x.quantisation.v = x.quantisation.k;
}

void poison_padding(Sample& x) {
  for (Grid* grid : {&x.q, &x.k, &x.v, &x.d_o}) {
    const bool by_query = grid == &x.q || grid == &x.d_o;
    const Index heads = by_query ? x.h : x.h_k;
    const Grid clean = *grid;
    std::ranges::fill(grid->values, NAN);
    for (const Sequence& own : x.all_sequences()) {
      for (Index head = own.batch * heads; head < (own.batch + 1) * heads; ++head) {
        const Index first =
            (head * grid->rows + (by_query ? own.first_query : own.first_key)) * grid->columns;
        std::copy_n(clean.values.begin() + first,
                    (by_query ? own.queries : own.keys) * grid->columns,
                    grid->values.begin() + first);
      }
    }
  }
}

Input lay_out(const Grid& grid, Index heads, Element element, std::vector<std::uint16_t>& storage,
              bool by_columns = false) {
  storage.assign(2 * grid.values.size(), 0xFFFF);
  const Index width = 2 * grid.columns;
  const Index entry = grid.rows * heads * width;
  const Input input = by_columns ? Input{storage.data(), entry, grid.rows * width, 2, 2 * grid.rows}
                                 : Input{storage.data(), entry, width, heads * width, 2};
  for (Index head = 0; head < grid.heads; ++head) {
    const Index first = head / heads * input.batch_stride + head % heads * input.head_stride;
    for (Index i = 0; i < grid.rows; ++i) {
      for (Index c = 0; c < grid.columns; ++c) {
        storage[first + i * input.row_stride + c * input.column_stride] =
            encode(element, grid(head, i, c));
      }
    }
  }
  return input;
}

}  // namespace

double round_to(Element element, double x) {
  const auto single = static_cast<float>(x);
  return element == Element::kFp16 ? static_cast<float>(Eigen::half(single))
                                   : static_cast<float>(Eigen::bfloat16(single));
}

double largest_of(Narrow type) { return type == Narrow::kE4m3 ? 448 : 57344; }

double round_to(Narrow type, double x) {
  const int fraction_bits = type == Narrow::kE4m3 ? 3 : 2;
  int exponent = 0;
  std::frexp(x, &exponent);
  const int last_bit = std::max(exponent - 1, type == Narrow::kE4m3 ? -6 : -14) - fraction_bits;
  const double rounded = std::ldexp(std::rint(std::ldexp(x, -last_bit)), last_bit);
  return std::clamp(rounded, -largest_of(type), largest_of(type));
}

Shape narrowed(Shape shape, Narrow type, bool narrow_output) {
  shape.element = Element::kBf16;
  shape.narrow = type;
  shape.narrow_output = narrow_output;
  return shape;
}

void Sample::quantise() {
  quantisation = {narrow, narrow_output, to_codes(q, *this), to_codes(k, *this),
                  to_codes(v, *this)};
  quantisation.d_o = to_codes(d_o, *this);
  quantisation.weight_range = weight_range;
  if (!narrow_output || !scaled) return;
  const double automatic = quantisation.v * 256 / (256 - drop_256ths);
  quantisation.o = static_cast<float>(range_o > 0 ? range_o / largest_of(narrow) : automatic);
}

Sample::Sample(const Shape& shape, Fill fill)
    : Shape(shape), q(b * h, s, d), k(b * h_k, s_k, d), v(b * h_k, s_k, d_v), d_o(b * h, s, d_v) {
  std::mt19937 random(s * 1009 + s_k);
  for (Grid* grid : {&q, &k, &v, &d_o}) {
    for (double& x : grid->values) x = draw(fill, random);
  }
  if (fill >= Fill::kLow && fill <= Fill::kRamp) steer(*this, fill);
  if (fill == Fill::kWaves) make_waves(*this);
  if (fill == Fill::kCancelling) make_cancelling(*this);
  if (narrow != Narrow::kNone) quantise();
  for (Grid* grid : {&q, &k, &v, &d_o}) {
    for (double& x : grid->values) x = round_to(element, x);
  }
  for (const Sequence& own : all_sequences()) {
    longest_queries = std::max(longest_queries, own.queries);
    longest_keys = std::max(longest_keys, own.keys);
  }
  if (b == 0) longest_keys = s_k;
  draw_bias(*this, random);
  if (slope_owner != Owner::kNone) {
    slopes.resize(slope_owner == Owner::kEntry ? all_sequences().size() * h : h);
    for (float& slope : slopes) slope = static_cast<float>(draw(Fill::kUniform, random) / 16);
  }
  draw_mask(*this, random);
  draw_sinks(*this, random);
  draw_lists(*this, random);
  if (v_in_k) take_values_from_keys(*this);
  poison_padding(*this);
}

std::vector<Sequence> Sample::all_sequences() const {
  if (!sequences.empty()) return sequences;
  std::vector<Sequence> all(b);
  for (Index n = 0; n < b; ++n) all[n] = {n, 0, s, 0, s_k, shift, alibi_shift};
  return all;
}

std::vector<Part> Sample::parts() const {
  const std::vector<Sequence> own = all_sequences();
  std::vector<Part> all;
  for (Index n = 0; n < std::ssize(own); ++n) {
    for (Index head = 0; head < h; ++head) all.push_back({own[n], *this, n, head});
  }
  return all;
}

Outputs Sample::zeros() const {
  return {Grid(b * h, s, d_v),
          Grid(b * h, s, 1),
          Grid(b * h, s, d),
          Grid(b * h_k, s_k, d),
          Grid(b * h_k, s_k, d_v),
          Grid(b * h, s, bias_owner == Owner::kNone ? 0 : longest_keys),
          Grid(has_sinks ? h : 0, 1, 1)};
}

std::string Sample::describe() const {
  std::string type = element == Element::kFp16 ? "fp16" : "bf16";
  if (narrow != Narrow::kNone) {
    type = fmt::format("{} to {}", narrow == Narrow::kE4m3 ? "e4m3" : "e5m2",
                       narrow_output ? "8 bits" : "bf16");
  }
  return fmt::format(
      "{} b={} h={}/{} s={}/{} d={}/{} scale={} shift={} left={} right={} sequences={} cap={} "
      "biases={} slopes={} drop={} sink_keys={} chunk={} pattern={}:{}:{} sinks={} topk={} "
      "v_in_k={}",
      type, b, h, h_k, s, s_k, d, d_v, scale, shift, left, right, sequences.size(), soft_cap,
      bias.heads, slopes.size(), drop_256ths, sink_keys, chunk, static_cast<int>(pattern),
      pattern_a, pattern_b, has_sinks, topk, v_in_k);
}

Encoded::Encoded(const Sample& x) {
  Attention& a = attention;
  a.element = x.element;
  std::tie(a.b, a.h, a.h_k, a.s, a.s_k, a.d, a.d_v) =
      std::tie(x.b, x.h, x.h_k, x.s, x.s_k, x.d, x.d_v);
  std::tie(a.scale, a.shift, a.left, a.right) = std::tie(x.scale, x.shift, x.left, x.right);
  a.q = lay_out(x.q, x.h, x.element, storage_[0]);
  a.k = lay_out(x.k, x.h_k, x.element, storage_[1]);
  a.v = lay_out(x.v, x.h_k, x.element, storage_[2], x.v_by_columns);
  a.d_o = lay_out(x.d_o, x.h, x.element, storage_[3]);
  a.v_in_k = x.v_in_k;
  if (x.v_in_k) a.v = a.k;
  indices_ = x.indices;
  a.lists = {x.topk, indices_.data(), x.h_k * x.s * x.topk, x.s * x.topk, x.topk};
  a.sequences = x.sequences;
  a.soft_cap = x.soft_cap;
  a.has_bias = a.wants_dbias = x.bias_owner != Owner::kNone;
  a.bias_columns = x.longest_keys;
  a.bias = lay_out(x.bias, x.bias_owner == Owner::kAll ? 1 : x.h, x.element, storage_[4]);
  if (x.bias_owner != Owner::kEntry) a.bias.batch_stride = 0;
  if (x.bias_owner == Owner::kAll) a.bias.head_stride = 0;
  a.slopes = x.slopes;
  a.alibi_shift = x.alibi_shift;
  a.drop_256ths = x.drop_256ths;
  a.drop_seed = x.drop_seed;
  a.drop_offset = x.drop_offset;
  a.quantisation = x.quantisation;
  std::tie(a.sink_keys, a.chunk, a.sinks, a.wants_dsinks) =
      std::tie(x.sink_keys, x.chunk, x.sinks, x.has_sinks);
  for (const double entry : x.mask.values) mask_.push_back(static_cast<std::uint8_t>(entry));
  const Index matrix = x.mask.rows * x.mask.columns;
  a.pattern = {x.pattern, x.pattern_a,    x.pattern_b, mask_.data(),  x.h * matrix,
               matrix,    x.mask.columns, x.mask.rows, x.mask.columns};
}

}  // namespace fmha::reference::testing
