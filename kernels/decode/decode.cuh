// Attention forward for few queries and many keys, on any matrix cores: docs/internals/decode.md.
#pragma once

#include "decode/split.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Takes a split with whole heads in each warp. A plain instance takes K and V of its own type, and
// a general one also 8-bit ones.
template <Element Type, Tile Shape>
class WholeHeads {
  static constexpr bool kGeneral = Shape.general != 0;
  static_assert(Shape.rows == decode::kStripRows * Shape.warps);
  static_assert(!is_fp8(Type) || (Type == Element::kE4m3 && !kGeneral));
  using Split = DecodeSplit<Type, Shape, is_fp8(Type)>;

 public:
  static constexpr int kBytes = Split::kBytes;

  static FMHA_DEVICE void take_split(const decode::Params& params, const DecodeJob& job) {
    const int strip_bits = strip_bits_for(job.rows);
    if (!kGeneral || !is_fp8(params.key_type)) {
      Split(params, job, strip_bits).take();
    } else if constexpr (kGeneral) {
      DecodeSplit<Type, Shape, true>(params, job, strip_bits).take();
    }
    Combine<Type, Shape>(params, job).finish(strip_bits);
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
};

template <Element Type, Tile Shape, class Taker = WholeHeads<Type, Shape>>
class Decode {
  using Combiner = Combine<Type, Shape>;

 public:
  static constexpr int kThreads = Shape.warps * kLanes;
  static constexpr int kSharedBytes = larger(Taker::kBytes, Combiner::kBytes);
  static constexpr int kCombineBytes = Combiner::kSecondLaunchBytes;

  static FMHA_DEVICE void run(const decode::Params& params) {
    if (params.is_followed) let_next_kernel_start();
    prefetch_places<kThreads>(params);
    if (params.follows_mover) wait_for_earlier_kernel();
    for_own_tiles<true>(params.row_grid, [&](int position) {
      const DecodeJob job(params, position, Shape);
      if (params.arrivals == nullptr && job.partial >= 0 && thread_index() == 0) {
        params.positions[job.partial] = position;
      }
      if (job.split < job.splits && job.rows > 0) Taker::take_split(params, job);
    });
  }

  static FMHA_DEVICE void combine(const decode::Params& params) {
    Combiner::take_runs(params, params.positions,
                        [&] { return params.row_grid.schedule.partials(); });
  }
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
