// The two warpgroups that add up the transposed output, V' P'. A warp has 64 neighbouring columns
// of O, as the rows of four accumulators. A lane's two rows of each are neighbouring columns too.
#pragma once

#include "latent/results.cuh"
#include "latent/transposed/products.cuh"

namespace fmha::kernels::latent::transposed {

template <Element Type, LatentTile Tile>
class ValueGroup {
  using Shared = Storage<Tile>;
  using Keys = Stage<Tile>;
  using Sums = Accumulator<kBlockRows>;
  static constexpr int kWarpColumns = kValueDim / (kValueGroups * kGroupWarps);
  static constexpr int kParts = kWarpColumns / 16;
  static constexpr int kStepChunks = kWarpColumns / 32;  // for 16 keys

 public:
  // `warp` counts over both groups.
  FMHA_DEVICE ValueGroup(const Params& params, Shared& shared, int warp)
      : params_(params),
        shared_(shared),
        column_(warp * kWarpColumns),
        matrix_offset_(in_own_register(Keys::matrix_offset(lane_index()) + column_)) {}

  FMHA_DEVICE void run() {
    shared_.tasks.for_each([&](const Task& task) {
#pragma unroll
      for (Sums& sums : output_) sums = {};
#pragma unroll 1
      for (int steps = count_steps(task.job); steps > 0; --steps) take_step();
      scale(task.final_factors);
      store(task.job);
    });
  }

 private:
  FMHA_DEVICE void take_step() {
    const auto at = shared_.key_ring.wait_full(slot_);
    const Keys keys = shared_.stage(at);
    const uint32_t source = keys.address + matrix_offset_;
    const auto weights = over_rows(shared_.weights());
    const auto read = [&](int n) {
      Chunk chunk;
      ldmatrix<true>(chunk.pairs,
                     source + Keys::offset_of(n / kStepChunks * 16) + n % kStepChunks * 32);
      return chunk;
    };
    const auto widen = [](const Chunk& chunk) {
      WideChunk wide;
#pragma unroll
      for (int i = 0; i < wide.kCount; ++i)
        wide.pairs[i] = widen_half(swap_middle_codes(chunk.pairs[i / 2]), i % 2);
      return wide;
    };
    await_weights();
    Pipeline<kKeys / 16 * kStepChunks, 1, 2> products;
    products.start(read, widen, [&](int n, const WideChunk& wide) {
      hopper::wgmma_fence();
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        hopper::wgmma<kProducts, false, true>(output_[n % kStepChunks * 2 + i],
                                              &wide.pairs[size_t{4} * i],
                                              weights.descriptor(n / kStepChunks), true);
      }
    });
    shared_.key_ring.release(at);  // the products have all that was read
    hopper::wait_for<0>(output_[0], output_[1], output_[2], output_[3]);
    shared_.weight_ring.empty({}).arrive();
  }

  FMHA_DEVICE void await_weights() {
    const unsigned lane = own_lane();
    shared_.weight_ring.wait_full(weights_);
    const RowFactors own = shared_.factors[lane];
    if (!all_lanes(own.of_halves[0] == 1 && own.of_halves[1] == 1)) scale(shared_.factors);
    fence_async_proxy();
#pragma unroll
    for (Sums& sums : output_) hopper::pin(sums);
  }

  FMHA_DEVICE void scale(const Factors& factors) {
    const RowFactors* own = &factors[own_lane() % 4];
#pragma unroll
    for (int first = 0; first < Sums::kCount; first += 4) {
      const RowFactors pair = own[first];
#pragma unroll
      for (int i = 0; i < 4 * kParts; ++i) output_[i / 4][first + i % 4] *= pair.of_halves[i % 2];
    }
  }

  FMHA_DEVICE void store(const DecodeJob& job) const {
    const Results<Type, Tile> results(params_, job);
    if (results.value_bytes() == 4) {
      store(job, results, [](float low, float high) { return Vector<float, 2>{{low, high}}; });
    } else if (params_.output_type == Element::kBf16 && !results.is_narrow()) {
      store(job, results, [](float low, float high) { return pack<Element::kBf16>(low, high); });
    } else {
      store(job, results, [](float low, float high) { return pack<Element::kFp16>(low, high); });
    }
  }

  template <class Pack>
  FMHA_DEVICE void store(const DecodeJob& job, const Results<Type, Tile>& results,
                         Pack pack) const {
    using Pair = decltype(pack(0, 0));
    const int lane = static_cast<int>(own_lane());
    const int column = column_ + lane_row(lane) * 2;
    const int columns = results.columns() - column;
    const int rows = job.rows - lane_column(lane);
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      char* const own = results.row(2 * lane + odd);
#pragma unroll
      for (int i = odd; i < Sums::kCount; i += 4) {
        Pair* const target =
            reinterpret_cast<Pair*>(from_lane(own, i - odd + lane % 4)) + column / 2;
#pragma unroll
        for (int part = 0; part < kParts; ++part) {
          if (Sums::column_of(i) < rows && 16 * part < columns)
            target[size_t{8} * part] = pack(output_[part][i], output_[part][i + 2]);
        }
      }
    }
  }

  const Params& params_;
  Shared& shared_;
  int column_;  // the warp's first
  uint32_t matrix_offset_;
  typename Shared::Slot slot_;
  Cursor<1> weights_;
  Sums output_[kParts];
};

}  // namespace fmha::kernels::latent::transposed
