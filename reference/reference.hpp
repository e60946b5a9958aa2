// Attention in float64, and beside each element how far correct rounding could move it.
// Nothing here is shared with the kernels: a checker that borrows their mask repeats its mistakes.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace fmha::reference {

enum class Element { kFp16, kBf16 };

// What multiplies the scale in each row of an 8-bit input, indexed b, h, s. Null is 1 throughout.
struct Factors {
  const float* data = nullptr;
  std::int64_t batch_stride = 0, head_stride = 0;
};

// 16-bit elements on the host, indexed b, h, s, d. Strides count elements.
struct Input {
  const std::uint16_t* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  Factors factors = {};
};

enum class Narrow { kNone, kE4m3, kE5m2 };

// 8-bit inputs come as bf16, which holds each of their codes exactly. A true value is the code
// times its tensor's scale. Results are true values, and an 8-bit O's has saturated.
struct Quantisation {
  Narrow inputs = Narrow::kNone;  // Q, K, V and dO
  bool narrow_output = false;     // O is of their type, not bf16
  double q = 1, k = 1, v = 1, o = 1, d_o = 1;
  double weight_range = 0;  // -range_p; 0 is auto
  double ds_range = 0;      // what dS's largest code stands for; 0 derives a bound from the data
  // These two are for forward only.
  bool narrow_keys = false;  // K and V alone are e4m3, and come in the type of Q
  bool has_factors = false;  // some of Q, K and V have
};

// The rows of one batch entry that attend to each other.
struct Sequence {
  std::int64_t batch = 0, first_query = 0, queries = 0, first_key = 0, keys = 0;
  std::int64_t shift = 0, alibi_shift = 0;  // in place of the Attention's
};

// What hides keys besides the limits, with the meanings of fmha_pattern in the C interface.
struct Pattern {
  enum class Kind { kNone, kPrefix, kAnswers, kNeighbours, kTree, kBlocks, kElements };

  Kind kind = Kind::kNone;
  std::int64_t a = 0, b = 0;
  // The tensor of the last three, on the host. Its strides may be 0.
  const std::uint8_t* data = nullptr;
  std::int64_t batch_stride = 0, head_stride = 0, row_stride = 0;
  std::int64_t rows = 0, columns = 0;
};

// The keys that each query attends to, indexed b, h_k, s and place, on the host. They count within
// the sequence. Those outside it are skipped, and none may come twice.
struct Lists {
  std::int64_t length = 0;  // 0 where there are no lists
  const std::int32_t* data = nullptr;
  std::int64_t batch_stride = 0, head_stride = 0, row_stride = 0;
};

// Where an excerpt's first query and key lie in their sequence, and how many keys that has.
struct Origin {
  std::int64_t query = 0, key = 0, keys = 0;
};

// docs/reference/features.md defines each of the features.
struct Attention {
  Element element = Element::kFp16;
  std::int64_t b = 0, h = 0, h_k = 0, s = 0, s_k = 0, d = 0, d_v = 0;
  double scale = 1;
  // Query i sees key j when i + shift - left <= j <= i + shift + right; negative is no limit.
  std::int64_t shift = 0, left = -1, right = -1;
  Input q, k, v;
  Input d_o;  // backward only

  // With none, each batch entry is one sequence of all its rows. Rows outside them are never read.
  // No two sequences may share a row.
  std::vector<Sequence> sequences;
  double soft_cap = 0;
  std::int64_t bias_columns = 0;
  bool has_bias = false;  // elementwise
  Input bias;
  bool wants_dbias = false;
  std::vector<float> slopes;  // ALiBi's: none, one per head, or one per sequence and head
  std::int64_t alibi_shift = 0;
  int drop_256ths = 0;
  std::uint64_t drop_seed = 0, drop_offset = 0;
  // Dropout numbers its draws as if a sequence were this long, where none is longer.
  std::int64_t max_queries = 0, max_keys = 0;
  Quantisation quantisation;
  std::int64_t sink_keys = 0, chunk = 0;
  Pattern pattern;
  std::vector<float> sinks;  // none, or one per head
  bool wants_dsinks = false;
  bool v_in_k = false;  // `v` views the leading columns of `k`, so dV is added into dK
  Origin origin;        // zeros unless this is an excerpt
  Lists lists;
};

// The pattern of `x`, which is sequence `n`, with a tensor that starts at its first query in
// `head`.
Pattern pattern_of(const Attention& attention, const Sequence& x, std::int64_t n,
                   std::int64_t head);

// A tensor as it should be, dense as b, h, s, d (LSE has one column). Rows outside all sequences
// have the value 0 and an infinite sigma, and are not to be judged.
struct Expected {
  std::int64_t batch = 0, heads = 0, rows = 0, columns = 0;
  std::unique_ptr<double[]> value;
  std::unique_ptr<float[]> sigma;
  // The shares by which correct rounding can make the tensor too small, and too large, as a whole.
  // Gain counts only what its slope has beyond the one on its side.
  double shrinkage = 0, growth = 0;
};

struct Forward {
  Expected o, lse;
  // For backward alone. Per row as in `lse`: the squared lengths of V's rows, weighted by softmax.
  std::unique_ptr<double[]> value_energy;
  std::unique_ptr<double[]> lse_rest;   // likewise: what `lse` has lost to its rounding
  std::unique_ptr<double[]> key_share;  // of the row's weight; the sink has the rest
  std::unique_ptr<float[]> top_weight;  // the row's largest weight, over `key_share`
  std::unique_ptr<float[]> row_error;   // the relative error that all its weights may share
  std::unique_ptr<float[]> coherence;   // 8 bits only: from 0 to 1, how far they round alike
};

struct Backward {
  Expected dq, dk;
  Expected dv;          // empty with `v_in_k`
  Expected dbias;       // b, h, s, bias_columns; 0 past a sequence's keys; empty unless wanted
  Expected dsinks;      // 1, h, 1, 1; empty unless wanted
  double ds_range = 0;  // the Quantisation's, or the one derived
};

// Eigen, blocked, on all cores. They throw std::invalid_argument on sizes that contradict each
// other. Within the sequences every sigma is positive and finite. Either backward takes either
// forward's result. The last bits of dQ, and with lists of dK and dV, depend on the order in which
// threads finish.
Forward forward(const Attention& attention);
Backward backward(const Attention& attention, const Forward& forward);

// The same on the current GPU, from and to host memory. They throw std::runtime_error on a device
// error and in a build with no GPU code.
Forward gpu_forward(const Attention& attention);
Backward gpu_backward(const Attention& attention, const Forward& forward);

// 1 where dropout keeps a weight, dense as b, h, s, longest sequence of keys; 0 outside the
// sequences.
std::vector<std::uint8_t> keep_mask(const Attention& attention);

enum class Passes { kForward, kForwardAndBackward };

// The most memory held at once, results included and inputs left out. Saturates at INT64_MAX.
struct Footprint {
  std::int64_t host_bytes = 0;
  std::int64_t device_bytes = 0;
};

// These read the sizes alone, so they can be asked before any tensor exists.
Footprint footprint(const Attention& attention, Passes passes);
Footprint gpu_footprint(const Attention& attention, Passes passes);

}  // namespace fmha::reference
