// Test problems: inputs as plain numbers, and the same encoded for the reference.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "reference/reference.hpp"

namespace fmha::reference::testing {

using Index = std::int64_t;

// Dense as head (through the whole batch), row, column.
struct Grid {
  Grid() = default;
  Grid(Index heads, Index rows, Index columns)
      : heads(heads), rows(rows), columns(columns), values(heads * rows * columns) {}

  double& operator()(Index head, Index i, Index c) {
    return values[(head * rows + i) * columns + c];
  }
  double operator()(Index head, Index i, Index c) const {
    return values[(head * rows + i) * columns + c];
  }

  Index heads = 0, rows = 0, columns = 0;
  std::vector<double> values;
};

enum Which { kO, kLse, kDq, kDk, kDv, kDbias, kDsinks };
inline constexpr std::array<Which, 7> kAll = {kO, kLse, kDq, kDk, kDv, kDbias, kDsinks};
inline constexpr std::array<const char*, 7> kNames = {"o",  "lse",   "dq",    "dk",
                                                      "dv", "dbias", "dsinks"};
using Outputs = std::array<Grid, kAll.size()>;

enum class Fill {
  kNormal,
  kUniform,
  kInteger,
  kSharp,
  kOutliers,
  kLow,
  kHigh,
  kVeryLow,
  kRamp,
  kConstant,
  kWaves,
  kWide,       // U(-448, 448)
  kCancelling  // scores that are the small difference of two large products
};

// Who has a bias matrix, or an ALiBi slope, of their own.
enum class Owner { kNone, kAll, kHead, kEntry };

struct Shape {
  Element element = Element::kFp16;
  Index b = 1, h = 1, h_k = 1, s = 1, s_k = 1, d = 8, d_v = 8;
  double scale = 0.3;
  Index shift = 0, left = -1, right = -1;
  std::vector<Sequence> sequences = {};
  double soft_cap = 0;
  Owner bias_owner = Owner::kNone;
  bool masked_bias = false;  // -inf in some leading keys, in whole rows, and here and there
  Owner slope_owner = Owner::kNone;
  Index alibi_shift = 0;
  int drop_256ths = 0;
  std::uint64_t drop_seed = 0x123456789ABCDEF0, drop_offset = 0xFEDCBA9876543210;
  bool v_by_columns = false;
  Narrow narrow = Narrow::kNone;  // then `element` is bf16
  bool narrow_output = false;
  bool scaled = true;                    // if not, every scale is 1
  double weight_range = 0, range_o = 0;  // 0 is auto
  Index sink_keys = 0, chunk = 0;
  Pattern::Kind pattern = Pattern::Kind::kNone;
  Index pattern_a = 0, pattern_b = 0;
  bool has_sinks = false;  // and dsinks
  Index topk = 0;
  bool v_in_k = false;  // then d_v is at most d
};

enum Feature : unsigned {
  kSequences = 1,
  kCap = 2,
  kBias = 4,
  kAlibi = 8,
  kDropout = 16,
  kEveryFeature = 31
};
inline constexpr std::array<unsigned, 6> kAloneAndTogether = {kSequences, kCap,     kBias,
                                                              kAlibi,     kDropout, kEveryFeature};

// The same shape with those features, whose details depend on `seed`.
Shape with_features(Shape shape, unsigned features, unsigned seed = 0);

// The same shape with one of 28 kinds of mask, and in three of five turns with sinks.
Shape with_mask(Shape shape, unsigned turn);

struct Part;

// Rows outside the sequences hold NaN. 8-bit inputs are codes.
struct Sample : Shape {
  explicit Sample(const Shape& shape, Fill fill = Fill::kNormal);

  std::vector<Sequence> all_sequences() const;
  std::vector<Part> parts() const;
  Outputs zeros() const;
  void quantise();  // the true values, to `narrow`
  std::string describe() const;

  Index longest_queries = 0, longest_keys = 0;
  Grid q, k, v, d_o;
  Grid bias;  // one matrix for each owner
  std::vector<float> slopes;
  Quantisation quantisation;
  Grid mask;  // the pattern's tensor, for all heads of each entry or sequence
  std::vector<float> sinks;
  std::vector<std::int32_t> indices;  // b, h_k, s, topk
};

// One query head of one sequence, straight from docs/reference/features.md.
struct Part : Sequence {
  bool sees(Index i, Index j) const;
  bool is_listed(Index i, Index j) const;
  bool fits_pattern(Index i, Index j) const;
  double sink() const;
  double bias(Index i, Index j) const;
  double slope() const;
  double distance(Index i, Index j) const;
  bool keeps(Index i, Index j) const;

  // Rows of a grid, counted through all its heads.
  Index query_row(Index i) const { return (batch * x.h + head) * x.s + first_query + i; }
  Index key_row(Index j) const {
    return (batch * x.h_k + head / (x.h / x.h_k)) * x.s_k + first_key + j;
  }

  template <class AnyGrid>
  decltype(auto) of_query(AnyGrid& grid, Index i, Index c) const {
    return grid(0, query_row(i), c);
  }

  template <class AnyGrid>
  decltype(auto) of_key(AnyGrid& grid, Index j, Index c) const {
    return grid(0, key_row(j), c);
  }

  bool ends_group() const { return (head + 1) % (x.h / x.h_k) == 0; }

  const Sample& x;
  Index sequence, head;
};

// Small problems with every kind of mask, group and empty axis, the same on every call.
std::vector<Shape> random_shapes(int count, Index longest, Index widest);

// The same with every combination of features in turn.
std::vector<Shape> random_featured_shapes(int count, Index longest, Index widest);

// The same with every kind of mask in turn.
std::vector<Shape> random_masked_shapes(int count, Index longest, Index widest);

// The same with lists of keys, with a V that lies in K, or with both.
std::vector<Shape> random_latent_shapes(int count, Index longest, Index widest);

// Under `v_in_k`, adds dV into dK and leaves it empty.
void fold_dv(const Shape& shape, Outputs& outputs);

// The nearest number of that format.
double round_to(Element element, double x);
double round_to(Narrow type, double x);  // saturates
double largest_of(Narrow type);

// The same shape with 8-bit inputs.
Shape narrowed(Shape shape, Narrow type, bool narrow_output = false);

// A sample's tensors laid out as b, s, h, d or by columns, with a NaN after every element.
class Encoded {
 public:
  explicit Encoded(const Sample& sample);
  Encoded(const Encoded&) = delete;
  Encoded& operator=(const Encoded&) = delete;

  Attention attention;

 private:
  std::array<std::vector<std::uint16_t>, 5> storage_;
  std::vector<std::uint8_t> mask_;
  std::vector<std::int32_t> indices_;
};

struct Answer {
  Outputs value, sigma;
  std::array<double, kAll.size()> shrinkage = {}, growth = {};
  double ds_range = 0;
};

Answer collect(const Forward& forward, const Backward& backward);

// Eigen's answer.
Answer solve(const Sample& sample);

// The largest difference between two grids, over the largest element of `want` or over 1.
double distance(const Grid& got, const Grid& want);

// The least and the greatest got / want.
struct Ratios {
  double least = 1, greatest = 1;
};
Ratios ratios(const Grid& got, const Grid& want);

}  // namespace fmha::reference::testing
