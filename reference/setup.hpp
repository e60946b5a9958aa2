// The work before and after the matrix products, which is the same for Eigen and for the GPU.
// Heads are numbered through the whole batch here, so query head n reads KV head n / group.
#pragma once

#include <vector>

#include "reference/envelope.hpp"

namespace fmha::reference {

// An input together with its sizes.
struct Tensor {
  Input input;
  Element element = Element::kFp16;
  Index batch = 0, heads = 0, rows = 0, columns = 0;

  const std::uint16_t* row(Index head, Index i) const {
    return input.data + head / heads * input.batch_stride + head % heads * input.head_stride +
           i * input.row_stride;
  }

  // Writes `columns` numbers.
  void read_row(Index head, Index i, double* out) const;

  // A dense copy of some heads.
  std::unique_ptr<std::uint16_t[]> pack(Range some_heads) const;
};

// A checked problem, with its mask, its rounding model and the lengths of its rows.
struct Setup {
  Setup(const Attention& attention, Passes passes);

  Index query_heads() const { return q.batch * q.heads; }
  Index kv_heads() const { return k.batch * k.heads; }

  Tensor q, k, v, d_o;
  Index group = 0;
  Visibility visibility;
  Envelope envelope;
  std::vector<double> query_lengths;
  std::vector<KeyFacts> keys;
};

// Their elements are not initialised.
Forward allocate_forward(const Setup& setup);
Backward allocate_backward(const Setup& setup);

// Fills in `lse` and `value_energy`. `row` counts through all heads.
void finish_row(const Setup& setup, Index row, const SoftmaxSums& sums, Forward& forward);

std::vector<QueryFacts> query_facts(const Setup& setup, const Forward& forward);

}  // namespace fmha::reference
