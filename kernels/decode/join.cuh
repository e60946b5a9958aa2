// Joins partial results: first those of a block's warps, then those of a tile's splits. The splits
// form a tree. The last block to arrive at a node joins its children, always in the same order, so
// nobody waits and the result has the same bits on every run.
#pragma once

#include <cfloat>

#include "common/fragment.cuh"
#include "decode/job.cuh"
#include "portable/widening.cuh"
#include "target/streaming.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Element Type, Tile Shape>
class Join {
  static constexpr int kThreads = Shape.warps * kLanes;
  static constexpr int kRowBytes = 4 * decode::partial_floats(Shape.head_dim);
  static constexpr bool kWidens = Type == Element::kBf16;

  // Four columns of a row. One that has seen nothing holds zeros, and its LSE is -inf.
  struct Partial {
    Vector<float, 4> output;
    float lse;
  };

 public:
  static constexpr int kBytes = Shape.rows * kRowBytes;

  FMHA_DEVICE Join(const decode::Params& params, const DecodeJob& job)
      : params_(params), job_(job) {}

  // Every warp calls this, once the block is done with its shared memory.
  static FMHA_DEVICE void leave(int warp, const Accumulator<Shape.head_dim>& output,
                                const float (&lse)[kHalves]) {
    const int first = warp * decode::kStripRows + lane_row();
    FMHA_UNROLL
    for (int i = 0; i < output.kCount; i += 2) {
      shared_at<Vector<float, 2>>(
          address(first + 8 * output.half_of(i), lane_column() + output.column_of(i))) = {
          {output[i], output[i + 1]}};
    }
    if (lane_column() != 0) return;
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half)
      shared_at<float>(address(first + 8 * half, Shape.head_dim)) = lse[half];
  }

  // Warp w has left strip w % `strips`.
  FMHA_DEVICE void finish(int strips) const {
    sync_block();
    for_own_columns([&](int row, int column) {
      const Partial own = merge<Shape.warps>(Shape.warps / strips, [&](int group) {
        const int at = group * strips * decode::kStripRows + row;
        return Partial{shared_at<Vector<float, 4>>(address(at, column)),
                       shared_at<float>(address(at, Shape.head_dim))};
      });
      deliver(own, row, column, job_.splits == 1, job_.split);
    });

    // The levels' results follow each other, and a node counts arrivals at its first child's place.
    int node = job_.split;
    for (int level = 0, width = job_.splits; width > 1;
         level += width, width = ceil_div(width, decode::kFanIn)) {
      node /= decode::kFanIn;
      const int first = level + node * decode::kFanIn;
      const int children = smaller(level + width - first, decode::kFanIn);
      if (!arrives_last(params_.arrivals + job_.first_partial + first, children)) return;
      for_own_columns([&](int row, int column) {
        const Partial joined = merge<decode::kFanIn>(children, [&](int child) {
          const float* values = partial_row(first + child, row);
          return Partial{*reinterpret_cast<const Vector<float, 4>*>(values + column),
                         values[params_.value_dim]};
        });
        deliver(joined, row, column, width <= decode::kFanIn, level + width + node);
      });
    }
  }

 private:
  static FMHA_DEVICE uint32_t address(int row, int column) {
    return shared_base() + row * kRowBytes + 4 * column;
  }

  FMHA_DEVICE float* partial_row(int place, int row) const {
    return params_.partials + (int64_t{job_.first_partial + place} * params_.partial_rows + row) *
                                  decode::partial_floats(params_.value_dim);
  }

  template <class Visit>
  FMHA_DEVICE void for_own_columns(Visit visit) const {
    constexpr int kRowLanes = smaller(Shape.head_dim / 4, kLanes);
    const int thread = static_cast<int>(thread_index());
    for (int row = thread / kRowLanes; row < job_.rows; row += kThreads / kRowLanes) {
      for (int column = thread % kRowLanes * 4; column < params_.value_dim; column += 4 * kRowLanes)
        visit(row, column);
    }
  }

  // All reads are in flight together.
  template <int Most, class Read>
  static FMHA_DEVICE Partial merge(int count, Read read) {
    Partial parts[Most];
    float top = -FLT_MAX;
    FMHA_UNROLL
    for (int i = 0; i < Most; ++i) {
      parts[i] = i < count ? read(i) : Partial{{}, -kInfinity};
      top = fast_max(top, parts[i].lse);
    }
    Vector<float, 4> output{};
    float sum = 0;
    FMHA_UNROLL
    for (const Partial& part : parts) {
      const float weight = fast_exp2((part.lse - top) * kLog2E);
      sum += weight;
      FMHA_UNROLL
      for (int i = 0; i < 4; ++i) output[i] = fused(weight, part.output[i], output[i]);
    }
    FMHA_UNROLL
    for (int i = 0; i < 4; ++i) output[i] *= fast_inverse(fast_max(sum, 1));
    return {output, fused(fast_log2(sum), kLn2, top)};
  }

  static FMHA_DEVICE bool arrives_last(int* counter, int children) {
    sync_block();
    if (thread_index() == 0) {
      const bool last = count_arrival(counter) == children - 1;
      if (last) *counter = 0;
      shared_at<int>(shared_base()) = last ? 1 : 0;
    }
    sync_block();
    return shared_at<int>(shared_base()) != 0;
  }

  FMHA_DEVICE void deliver(const Partial& partial, int row, int column, bool whole,
                           int place) const {
    if (whole) {
      write(partial, job_.row(row), column);
      return;
    }
    float* values = partial_row(place, row);
    *reinterpret_cast<Vector<float, 4>*>(values + column) = partial.output;
    if (column == 0) values[params_.value_dim] = partial.lse;
  }

  FMHA_DEVICE void write(Partial result, PackedRow row, int column) const {
    const Inputs<kWidens> inputs{params_};
    const float factor =
        params_.dropout.rescale * (inputs.scale(FMHA_SCALE_V) / inputs.scale(FMHA_SCALE_O));
    Vector<float, 4>& o = result.output;
    FMHA_UNROLL
    for (int i = 0; i < 4; ++i) o[i] *= factor;
    const int64_t offset = job_.offset_in(params_.o, row) + column;
    if (kWidens && is_narrow(params_.output_type)) {
      reinterpret_cast<uint32_t*>(params_.o.data)[offset / 4] =
          pack_codes(params_.output_type, o[0], o[1], o[2], o[3]);
    } else {
      *reinterpret_cast<Vector<uint32_t, 2>*>(params_.o.data + offset) = {
          {pack<Type>(o[0], o[1]), pack<Type>(o[2], o[3])}};
    }
    if (column != 0 || params_.lse == nullptr) return;
    const int64_t head = int64_t{job_.sequence.batch} * params_.heads + row.head;
    params_.lse[head * params_.tensor_rows + job_.sequence.first_query + row.query] = result.lse;
  }

  const decode::Params& params_;
  const DecodeJob& job_;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
