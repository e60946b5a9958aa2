// The 8-bit wgmma cuts every product off 13 bits below the accumulator's leading one, so a long sum
// loses more and more of its terms: 131,072 ones add up to 16,384. A stash keeps the accumulator
// small by taking the bulk of the sum out now and then.
#pragma once

#include "hopper/tma.cuh"

namespace fmha::kernels::hopper {

// Of one warp's output, as bf16 in shared memory. What that rounds off stays in the accumulator.
// `offsets` are always the softmax's current ones, which the output is relative to.
template <int Columns>
class Stash {
 public:
  using Offsets = Vector<float, 2>;

  // `bulk` is where the warp stages its rows of O.
  FMHA_DEVICE Stash(SharedTile<kWarpRows, Columns> bulk, Offsets (&offsets)[kWarpRows / 2])
      : lane_(fresh_lane()), bulk_(bulk.address), offsets_(offsets) {}

  // Adds what it has to `output`.
  FMHA_DEVICE void give_back(Accumulator<Columns>& output, Offsets offsets) const {
    const Offsets then = offsets_[lane_ / 4];
    const float factors[] = {fast_exp2(then[0] - offsets[0]), fast_exp2(then[1] - offsets[1])};
#pragma unroll
    for (int first = 0; first < output.kCount; first += 8) {
      const Piece bulk = piece(first);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& sum = output[first + i];
        sum = fused(unpack_bf16(bulk[i / 2])[i % 2], factors[output.half_of(i)], sum);
      }
    }
  }

  // Replaces what it has by the bulk of `output`.
  FMHA_DEVICE void take(Accumulator<Columns>& output, Offsets offsets) const {
    wait_for_stores_to_read();
    __syncwarp();
    if (lane_ % 4 == 0) offsets_[lane_ / 4] = offsets;
    __syncwarp();
#pragma unroll
    for (int first = 0; first < output.kCount; first += 8) {
      Piece bulk;
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        bulk[i / 2] = pack<Element::kBf16>(output[first + i], output[first + i + 1]);
        output[first + i] -= unpack_bf16(bulk[i / 2])[0];
        output[first + i + 1] -= unpack_bf16(bulk[i / 2])[1];
      }
      piece(first) = bulk;
    }
  }

 private:
  FMHA_DEVICE Piece& piece(int first) const {
    return shared_at<Piece>(bulk_ + (first / 8 * kLanes + lane_) * sizeof(Piece));
  }

  int lane_;
  uint32_t bulk_;
  Offsets (&offsets_)[kWarpRows / 2];
};

}  // namespace fmha::kernels::hopper
