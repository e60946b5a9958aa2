// The work before the matrix products, which is the same for Eigen and for the GPU.
#pragma once

#include <vector>

#include "reference/counts.hpp"
#include "reference/eight_bit/short_sum.hpp"
#include "reference/envelope.hpp"
#include "reference/layout.hpp"

namespace fmha::reference {

// An input together with its sizes. Heads are numbered through the batch, and rows through both.
struct Tensor {
  Input input;
  Element element = Element::kFp16;
  Index batch = 0, heads = 0, rows = 0, columns = 0;
  const std::uint8_t* used_rows = nullptr;  // the Layout's
  double scale = 1;                         // of 8-bit codes; nothing here applies it
  double roundoff = 0;                      // u of those codes; 0 in 16 bits

  Index row_count() const { return batch * heads * rows; }
  Index element_count() const { return row_count() * columns; }

  // Whether row `n` lies in a sequence. No other may be read.
  bool uses(Index n) const {
    return used_rows == nullptr || used_rows[n / rows / heads * rows + n % rows] != 0;
  }

  const std::uint16_t* row(Index n) const {
    const Index head = n / rows;
    return input.data + head / heads * input.batch_stride + head % heads * input.head_stride +
           n % rows * input.row_stride;
  }

  float factor(Index n) const {
    const Factors& all = input.factors;
    if (all.data == nullptr) return 1;
    const Index head = n / rows;
    return all.data[head / heads * all.batch_stride + head % heads * all.head_stride + n % rows];
  }

  // Times the row's factor.
  void read_row(Index n, Range some_columns, double* out) const;

  // A dense copy of some heads, with zeros outside the sequences and without the factors.
  std::unique_ptr<std::uint16_t[]> pack(Range some_heads) const;
};

// A checked problem, with its layout, its rounding model and the lengths of its rows.
struct Setup {
  // For backward where `forward` is given. Throws std::invalid_argument if that has another shape.
  explicit Setup(const Attention& attention, const Forward* forward = nullptr);
  Setup(const Setup&) = delete;
  Setup& operator=(const Setup&) = delete;

  Index kv_heads() const { return k.batch * k.heads; }
  bool has_8_bits() const { return quantisation.inputs != Narrow::kNone; }

  Layout layout;
  Quantisation quantisation;
  Tensor q, k, v, d_o;
  Tensor bias;  // has no columns where there is none
  bool wants_dbias = false;
  bool v_in_k = false;
  bool has_sinks = false, wants_dsinks = false;
  bool alters_scores = false;  // by a cap or a bias of either kind
  bool plain = true;           // neither that, nor dropout, nor 8-bit inputs, nor factors
  Envelope envelope;
  Counts counts;
  std::vector<double> query_lengths;
  std::vector<KeyFacts> keys;
  std::vector<RowProfiles> query_profiles, key_profiles;  // empty with 16-bit inputs
};

// U, for row `n` of Q: where fp32 loses the scores beside a bias, any key may get this much weight.
double unsure_weight(const Setup& setup, const Forward& forward, Index n);

std::vector<QueryFacts> query_facts(const Setup& setup, const Forward& forward);

}  // namespace fmha::reference
