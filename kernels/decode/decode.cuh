// Attention forward for few queries and many keys, on any matrix cores. docs/decode.md explains it.
#pragma once

#include "common/softmax.cuh"
#include "decode/join.cuh"
#include "decode/stream.cuh"
#include "decode/strip.cuh"
#include "portable/product.cuh"
#include "portable/scoring.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Element Type, Tile Shape>
class Decode {
  static constexpr int kDim = Shape.head_dim;
  static constexpr int kSliceKeys = 16;
  static constexpr bool kWidens = Type == Element::kBf16;
  static_assert(Shape.rows == decode::kStripRows * Shape.warps);
  using Stream = KeyStream<Shape, kWidens>;
  using KeyTile = typename Stream::KeyTile;
  using Joiner = Join<Type, Shape>;

 public:
  static constexpr int kThreads = Shape.warps * kLanes;
  static constexpr int kSharedBytes = larger(Stream::kBytes, Joiner::kBytes);

  static FMHA_DEVICE void run(const decode::Params& params) {
    for (int position = block_index(); position < params.count; position += params.blocks) {
      const DecodeJob job(params, position, Shape.rows, Shape.keys);
      Decode(params, job).take_part();
      sync_block();
    }
  }

 private:
  // The warps that the tile's strips do not need share out the keys instead.
  static FMHA_DEVICE int strips_for(int rows) {
    int strips = 1;
    while (strips * decode::kStripRows < rows) strips *= 2;
    return strips;
  }

  FMHA_DEVICE Decode(const decode::Params& params, const DecodeJob& job)
      : params_(params), job_(job), warp_(warp_index()), strips_(strips_for(job.rows)) {}

  FMHA_DEVICE void take_part() {
    if (job_.blocks.first < job_.blocks.end) attend();
    float lse[kHalves];
    softmax_.finish(output_.strips[0], lse);
    sync_block();
    Joiner::leave(warp_, output_.strips[0], lse);
    Joiner(params_, job_).finish(strips_);
  }

  FMHA_DEVICE void attend() {
    Stream stream(params_, job_);
    const int first_row = warp_ % strips_ * decode::kStripRows;
    const PackedStrip<Type> strip(params_, job_, first_row);
    const Fragment<kDim> queries = strip.template read_queries<kDim>();
    const float scale = Inputs<kWidens>{params_}.score_scale();
    const int first_key = first_row < job_.rows ? warp_ / strips_ * kSliceKeys : Shape.keys;
    const int key_step = Shape.warps / strips_ * kSliceKeys;

    for (int block = job_.blocks.first; block < job_.blocks.end; block += job_.stride) {
      const KeyTile keys = stream.take();
      const KeyTile values{keys.address + KeyTile::kBytes};
      for (int key = first_key; key < Shape.keys; key += key_step) {
        Sums<decode::kStripRows, kSliceKeys> scores;
        FMHA_UNROLL
        for (int depth = 0; depth < kDim; depth += 16) {
          scores.template add_step<Type, Sum::kOverColumns>(
              [&](int /*strip*/) { return &queries.pairs[depth * 8 / kLanes]; },
              window(keys, key, 0), depth);
        }
        const Fragment<kSliceKeys> weights[] = {
            weigh(strip, scores.strips[0], scale, block * Shape.keys + key)};
        add_product<Type>(output_, weights, window(values, key, 0));
      }
    }
  }

  FMHA_DEVICE Fragment<kSliceKeys> weigh(const PackedStrip<Type>& strip,
                                         Accumulator<kSliceKeys>& scores, float scale, int key) {
    Accumulator<kSliceKeys> slope;
    scale_scores(params_, scale, scores, slope);
    strip.add_bias(scores, key);
    strip.hide(scores, key);
    Fragment<kSliceKeys> weights;
    if (!softmax_.try_absorb(scores, kLog2E, weights)) {
      softmax_.absorb_raising(scores, kLog2E, weights, output_.strips[0]);
    }
    if (has_dropout(params_)) strip.drop(weights, key);
    return weights;
  }

  const decode::Params& params_;
  const DecodeJob& job_;
  int warp_;
  int strips_;
  Softmax<Type> softmax_;
  Sums<decode::kStripRows, kDim> output_;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
