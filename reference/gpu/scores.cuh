// What the GPU twin's kernels are given, and the scores and weights that they make of it.
#pragma once

#include "reference/gpu/slices.hpp"
#include "reference/gpu/tile.cuh"

namespace fmha::reference::gpu {

// Some rows of an input on the device, dense. Rows count through all heads of the problem.
struct Dense {
  const std::uint16_t* data = nullptr;
  Element element = Element::kFp16;
  Index first_row = 0, columns = 0;

  __device__ __forceinline__ Rows tile(Range rows) const {
    return {data + (rows.begin - first_row) * columns, element, static_cast<int>(rows.size()),
            columns};
  }
};

// The same for anything else that is kept by rows.
template <class T>
struct Window {
  T* data = nullptr;
  Index first = 0;

  __device__ __forceinline__ T& operator[](Index n) const { return data[n - first]; }
};

// Some KV heads with their query heads.
struct Slice {
  Index s = 0, s_k = 0;  // the tensors' extents
  Dense q, k, v, d_o, bias;
  bool one_bias = false;  // `bias` is one head's, and serves all
  bool plain = true;
  Dropout dropout;
  Envelope envelope;
  Window<const KeyFacts> keys;
  Window<const double> query_lengths;  // forward
  Window<SoftmaxSums> softmax;         // forward
  Window<const QueryFacts> queries;    // backward
  Window<double> dbias;                // backward; null unless wanted
  Window<float> dbias_sigma;
};

struct Tasks {
  const Task* data = nullptr;
  Index count = 0;
};

// The product is rounded by itself, so that a row's top score minus its maximum is exactly 0.
__device__ __forceinline__ double product_of(const Slice& slice, double dot) {
  return fma(slice.envelope.scale, dot, 0.0);
}

__device__ __forceinline__ Score score_of(const Slice& slice, const Head& head, Index i, Index j,
                                          double product) {
  double bias = head.alibi(i, j);
  if (slice.bias.columns > 0) {
    const Index row = head.query_row(i) - (slice.one_bias ? head.query_head * slice.s : 0);
    bias += decode(slice.bias.element, slice.bias.tile({row, row + 1}).data[j]);
  }
  const double keep = slice.dropout.keeps(head, i, j) ? slice.dropout.rescale : 0;
  return slice.envelope.alter(product, bias, keep);
}

__device__ __forceinline__ double weight_of(const Score& score, double offset) {
  const double weight = exp(at_most(at_least(score.value - offset, kLeastLogWeight), 0.0));
  return score.hidden() ? 0 : weight;
}

}  // namespace fmha::reference::gpu
