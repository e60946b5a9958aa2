// What a consumer of the one-pass backward does outside its main loop.
#pragma once

#include "hopper/backward_shared.cuh"
#include "hopper/half_sums.cuh"
#include "hopper/splits.cuh"

namespace fmha::kernels::hopper {

using DqPiece = Accumulator<kGroupRows>;

// A thread's first four values of a piece. Its next lie a warpgroup's further on.
FMHA_DEVICE float4* own_fours(void* piece, unsigned thread) {
  return static_cast<float4*>(piece) + thread % kGroupThreads;
}

FMHA_DEVICE void write_piece(void* target, unsigned thread, const DqPiece& values) {
  float4* own = own_fours(target, thread);
#pragma unroll
  for (int i = 0; i < values.kCount; i += 4) {
    own[size_t{kGroupThreads} / 4 * i] = {values[i], values[i + 1], values[i + 2], values[i + 3]};
  }
}

// The same in fp16, with eight values in the place of four.
FMHA_DEVICE void write_piece(void* target, unsigned thread, const Fragment<kGroupRows>& values) {
  auto* own = reinterpret_cast<uint4*>(own_fours(target, thread));
#pragma unroll
  for (int i = 0; i < values.kCount; i += 4) {
    const uint32_t* pairs = &values.pairs[i];
    own[size_t{kGroupThreads} / 4 * i] = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
}

// Made anew for each use, so that none of its addresses takes a register in the main loop.
template <Element Type, BackwardTile Tile, class Shared>
class BackwardEnds {
  static constexpr Element kWide = kWideType<Type>;
  using Statistics = typename Shared::Statistics;
  static constexpr int kDim = Tile.head_dim;
  static constexpr int kRows = Tile.rows;

 public:
  using Addend = std::conditional_t<Shared::kHalfSums, Fragment<kGroupRows>, DqPiece>;
  using GradientSplits = Splits<Shared::kWarps, kDim>;

  FMHA_DEVICE BackwardEnds(const BackwardParams& params, Shared& shared, Cursor<1>& outbox_cursor)
      : params_(params),
        shared_(shared),
        outbox_cursor_(outbox_cursor),
        thread_(afresh(static_cast<int>(thread_index())) - kGroupThreads),
        group_(uniform(thread_ / kGroupThreads)),
        warp_(uniform(thread_ / kLanes % kGroupWarps)) {}

  // Each warpgroup takes one record.
  FMHA_DEVICE void prepare(const Work& work) {
    static_assert(kEndRecords == Shared::kGroups);
    if (group_ < work.steps) {
      const int block = work.block + group_;
      const int row = block * kRows + warp_ * kWarpRows;
      if constexpr (Shared::kHalfSums) {
        PeakSearch<Type, Tile> search(params_, work, row);
        write_statistics(work, row);
        search.finish();
      } else {
        write_statistics(work, row);
      }
#pragma unroll
      for (int group = 0; group < Shared::kGroups; ++group) {
        write_piece(sums_of(work, block, group), thread_, Addend{});
        if constexpr (Tile.ordered != 0) Shared::turn_of(params_, work, 0, block, group)->word = 0;
      }
    }
    post([] {});
  }

  // Each warpgroup takes its own piece of every record.
  FMHA_DEVICE void finish(const Work& work) {
    float scale = Factors<Type>{params_}.dq();
    if constexpr (Shared::kHalfSums) scale *= take_sum_unit(params_, work);
    Fragment<kGroupRows> rounded[kEndRecords];
#pragma unroll
    for (int record = 0; record < kEndRecords; ++record) {
      const int block = work.block + smaller(record, work.steps - 1);
      rounded[record] = round_sums(sums_of(work, block, group_), scale);
    }
    post([&] {
#pragma unroll
      for (int record = 0; record < kEndRecords; ++record) {
        write_transposed(Shared::piece_in(shared_.outbox[group_], record), warp_, thread_ % kLanes,
                         rounded[record]);
      }
    });
  }

  // Sends a tile's last piece of dQ, and its dK and dV.
  FMHA_DEVICE void finish_tile(const Work& work, const Addend& dq, Accumulator<kDim>& dk,
                               Accumulator<kDim>& dv) {
    post([&] { write_piece(shared_.outbox[group_], thread_, dq); });
    const auto staging = Shared::gradient_in(shared_.outbox[group_], warp_);
    const float dv_scale =
        Tile.dropout != 0 ? params_.dropout.rescale : Factors<Type>{params_}.dv();
    const float dk_scale = Factors<Type>{params_}.dk();
    if (work.splits == 1) {
      post([&] { write_rows<0, kDim>(staging, round_to<kWide>(dv, dv_scale)); });
      post([&] { write_rows<0, kDim>(staging, round_to<kWide>(dk, dk_scale)); });
      return;
    }

    // The warps of a group may not all be last, so each sends its own rows.
    const int warp = group_ * kGroupWarps + warp_;
    const GradientSplits splits(params_.list, work, warp);
    splits.leave(dv);
    splits.leave(dk, dv.kCount);
    const bool is_last = splits.arrive_last();
    post([&] {
      if (!is_last) return;
      const Origin origin =
          keys_at(work, row_at<takes_patches(Tile)>(params_, work, work.start + warp * kWarpRows));
      splits.add_up(dv);
      send_rows(params_.dv, origin, staging, round_to<kWide>(dv, dv_scale));
      splits.add_up(dk, dv.kCount);
      splits.release();
      send_rows(params_.dk, origin, staging, round_to<kWide>(dk, dk_scale));
      wait_for_stores_to_read();
    });
  }

 private:
  FMHA_DEVICE void write_statistics(const Work& work, int row) const {
    RowStatistics measured[kRows / kGroupRows];
#pragma unroll
    for (int i = 0; i < kRows / kGroupRows; ++i) {
      measured[i] = prepare_rows<Type, Tile>(
          params_, work, row_at<takes_patches(Tile)>(params_, work, row + i * kGroupRows));
    }
#pragma unroll
    for (int i = 0; i < kRows / kGroupRows; ++i) {
      Statistics::write(params_, work, row + i * kGroupRows, measured[i]);
    }
  }

  // The thread's values of a piece, times `scale`.
  FMHA_DEVICE Fragment<kGroupRows> round_sums(float* piece, float scale) const {
    const float4* own = own_fours(piece, thread_);
    Fragment<kGroupRows> rounded;
    if constexpr (Shared::kHalfSums) {
#pragma unroll
      for (int i = 0; i < rounded.kCount; i += 4) {
        const uint4 eight =
            __ldcg(reinterpret_cast<const uint4*>(own) + size_t{kGroupThreads} / 4 * i);
        const uint32_t pairs[] = {eight.x, eight.y, eight.z, eight.w};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const auto pair = unpack<Element::kFp16>(pairs[j]);
          rounded.pairs[i + j] = pack<kWide>(pair[0] * scale, pair[1] * scale);
        }
      }
    } else {
      float probe = 0;
#pragma unroll
      for (int i = 0; i < rounded.kCount; i += 2) {
        const float4 four = __ldcg(own + size_t{kGroupThreads} / 2 * i);
        rounded.pairs[i] = pack<kWide>(four.x * scale, four.y * scale);
        rounded.pairs[i + 1] = pack<kWide>(four.z * scale, four.w * scale);
        probe += four.x + four.y;
      }
      flag_overflow<Type>(params_, probe);
    }
    return rounded;
  }

  FMHA_DEVICE float* sums_of(const Work& work, int block, int group) const {
    return Shared::dq_piece(params_, work, 0, block, group);
  }

  // Fills the outbox and hands it to the courier.
  template <class Write>
  FMHA_DEVICE void post(Write write) {
    const Ring<1>& ring = shared_.outbox_ring[group_];
    const Cursor<1> at = ring.wait_empty(outbox_cursor_);
    write();
    fence_async_proxy();
    __syncwarp();
    ring.full(at).arrive_for_warp();
  }

  const BackwardParams& params_;
  Shared& shared_;
  Cursor<1>& outbox_cursor_;
  int thread_;  // among the consumers
  int group_;
  int warp_;  // within the group
};

// A consumer's life. `ends()` gives its BackwardEnds.
template <class TakeTile, class MakeEnds>
FMHA_DEVICE void take_jobs(const Queue& queue, TakeTile take_tile, MakeEnds ends) {
  for (Queue::Place place; queue.wait(place).job != Job::kEnd; queue.finish(place)) {
    const Work& work = queue[place];
    const auto job = static_cast<Job>(uniform(static_cast<int>(work.job)));
    if (job == Job::kKeys) {
      take_tile(work);
    } else if (job == Job::kPreprocess) {
      ends().prepare(work);
    } else {
      ends().finish(work);
    }
  }
}

}  // namespace fmha::kernels::hopper
