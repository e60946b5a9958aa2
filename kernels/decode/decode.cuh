// Attention forward for few queries and many keys, on any matrix cores: docs/internals/decode.md.
#pragma once

#include "common/softmax.cuh"
#include "decode/combine.cuh"
#include "decode/stream.cuh"
#include "decode/strip.cuh"
#include "portable/product.cuh"
#include "variant/dropout.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Element Type, Tile Shape>
class Decode {
  static constexpr int kDim = Shape.head_dim;
  static constexpr int kSliceKeys = 16;
  static constexpr bool kGeneral = Shape.general != 0;
  static constexpr bool kWidens = widens(Type, Shape);
  static_assert(Shape.rows == decode::kStripRows * Shape.warps);
  using Stream = KeyStream<Shape, kWidens>;
  using KeyTile = typename Stream::KeyTile;
  using Combiner = Combine<Type, Shape>;

 public:
  static constexpr int kThreads = Shape.warps * kLanes;
  static constexpr int kSharedBytes = larger(Stream::kBytes, Combiner::kBytes);
  static constexpr int kCombineBytes = Combiner::kSecondLaunchBytes;

  static FMHA_DEVICE void run(const decode::Params& params) {
    for_own_tiles<true>(params.row_grid, [&](int position) {
      const DecodeJob job(params, position, Shape.rows, Shape.keys);
      if (job.split >= job.splits) return;
      if (params.arrivals == nullptr && job.splits > 1 && thread_index() == 0) {
        params.positions[job.first_partial + job.split] = position;
      }
      if (job.rows > 0) Decode(params, job).take_split();
    });
  }

  // A tile's runs of rows go in turns to the blocks that stand for its splits.
  static FMHA_DEVICE void combine(const decode::Params& params) {
    wait_for_earlier_kernel();
    const Divisor& runs = params.runs_per_split;
    const int items = params.row_grid.schedule.partials() * runs.value();
    FMHA_ROLLED
    for (int item = block_index(); item < items; item += params.row_grid.blocks) {
      const DecodeJob job(params, params.positions[item / runs], Shape.rows, Shape.keys);
      Combiner(params, job)
          .combine_runs(item % runs * job.splits + job.split, job.splits * runs.value());
    }
  }

 private:
  // The warps that the tile's strips do not need share out the keys instead.
  static FMHA_DEVICE int strip_bits_for(int rows) {
    int bits = 0;
    FMHA_UNROLL
    for (int strips = 1; strips < Shape.warps; strips *= 2)
      bits += strips * decode::kStripRows < rows ? 1 : 0;
    return bits;
  }

  FMHA_DEVICE Decode(const decode::Params& params, const DecodeJob& job)
      : params_(params),
        job_(job),
        warp_(warp_index()),
        strip_bits_(strip_bits_for(job.rows)),
        softmax_(PortableScorer<Type, Shape>{params.score}.to_log2()) {}

  FMHA_DEVICE void take_split() {
    if (job_.blocks.first < job_.blocks.end) attend();
    Lse lse[kHalves];
    softmax_.finish(output_.strips[0], lse);
    sync_block();
    Combiner::leave(warp_, output_.strips[0], lse);
    Combiner(params_, job_).finish(strip_bits_);
  }

  FMHA_DEVICE void attend() {
    Stream stream(params_, job_);
    const int first_row = (warp_ & ((1 << strip_bits_) - 1)) * decode::kStripRows;
    const PackedStrip strip(params_, job_, first_row);
    const Fragment<kDim> queries = strip.read_queries<kDim, kWidens>();
    const float unit = Inputs<kWidens>{params_}.product_unit();
    const int first_key = first_row < job_.rows ? (warp_ >> strip_bits_) * kSliceKeys : Shape.keys;
    const int key_step = (Shape.warps >> strip_bits_) * kSliceKeys;

    for (int block = job_.blocks.first; block < job_.blocks.end; block += job_.splits) {
      const KeyTile keys = stream.take();
      const KeyTile values{keys.address + KeyTile::kBytes};
      const bool masked = !job_.unmasked.contains(block);
      FMHA_ROLLED
      for (int key = first_key; key < Shape.keys; key += key_step) {
        Sums<decode::kStripRows, kSliceKeys> scores;
        FMHA_UNROLL
        for (int depth = 0; depth < kDim; depth += 16) {
          scores.template add_step<Type, Sum::kOverColumns>(
              [&](int /*strip*/) { return &queries.pairs[depth * 8 / kLanes]; },
              window(keys, key, 0), depth);
        }
        const Fragment<kSliceKeys> probs[] = {
            weigh(strip, scores.strips[0], unit, block * Shape.keys + key, masked)};
        add_product<Type>(output_, probs, window(values, key, 0));
      }
    }
  }

  FMHA_DEVICE Fragment<kSliceKeys> weigh(const PackedStrip& strip, Accumulator<kSliceKeys>& scores,
                                         float unit, int key, bool masked) {
    const PackedCoordinates where = strip.coordinates(key);
    adjust_scores<Type, Shape>(params_, unit, scores, where);
    if (masked) hide(scores, job_.sequence.band, where, -kInfinity);
    Fragment<kSliceKeys> probs;
    if (!softmax_.try_absorb(scores, probs)) {
      softmax_.absorb_raising(scores, probs, output_.strips[0]);
    }
    if (kGeneral && params_.dropout.is_on()) draw_and_clear(params_.dropout, where, probs);
    return probs;
  }

  const decode::Params& params_;
  const DecodeJob& job_;
  int warp_;
  int strip_bits_;  // of a warp's number, the low ones that choose its strip
  Softmax<Type, kGeneral> softmax_;
  Sums<decode::kStripRows, kDim> output_;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
