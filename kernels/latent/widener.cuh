// The codes of `fp8_latent` need no room of their own, and no registers while they are in flight.
// They land in the last of the panels that they will fill, and are widened there.
#pragma once

#include "hopper/instructions.cuh"
#include "latent/params.hpp"
#include "sm90/shared_tile.cuh"

namespace fmha::kernels::latent {

// For the first `Count` columns of a part.
template <int Count, class Part>
FMHA_DEVICE Fp8Tile<kKeys, Count> landing_of(Part tile) {
  return {tile.panel(Count / kPanelColumns / 2).address};
}

// Of a warp's 16 rows. Each has its four scales at the start of its first part.
class Widener {
 public:
  // A lane takes 16 codes of each panel, in two rows that have one swizzle. Loads wait behind the
  // products, so it reads a panel ahead.
  template <int Column, int Count, class Part>
  FMHA_DEVICE void widen(Part tile) {
    constexpr int kPanels = Count / kPanelColumns;
    constexpr uint32_t kPiece = sizeof(Piece);
    constexpr uint32_t kApart = 8 * Part::kRowBytes;
    const unsigned lane = fresh_lane() & (kLanes - 1);
    const unsigned row = lane % 8;
    const unsigned quarter = lane / 8;
    __syncwarp();
    if constexpr (Column == 0) {
      const uint32_t own = tile.piece(row, 0) + quarter * sizeof(float);
      scales_ = pack<Element::kBf16>(shared_at<float>(own), shared_at<float>(own + kApart));
    }
    const uint32_t source = landing_of<Count>(tile).piece(row, quarter);
    const uint32_t target = tile.piece(row, 2 * quarter);
    const auto read = [&](int panel, int half) {
      return shared_at<Piece>((source ^ panel % 2 * 4 * kPiece) + panel / 2 * tile.kPanelBytes +
                              half * kApart);
    };
    Piece next[] = {read(0, 0), read(0, 1)};
    uint32_t scales = 0;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const int column = Column + panel * kPanelColumns;
      if (column % FMHA_LATENT_CODES_PER_SCALE == 0)
        scales = __shfl_sync(kWholeWarp, scales_, row + column / FMHA_LATENT_CODES_PER_SCALE * 8);
      __syncwarp();  // the panel may hold what other lanes have just read
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t scale = __byte_perm(scales, 0, half == 0 ? 0x1010 : 0x3232);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          shared_at<Piece>((target ^ i * kPiece) + panel * tile.kPanelBytes + half * kApart) =
              widen_eight({{next[half][2 * i], next[half][2 * i + 1]}}, scale);
        }
        if (panel + 1 < kPanels) next[half] = read(panel + 1, half);
      }
    }
  }

 private:
  // To bf16, as the row's last columns are.
  static FMHA_DEVICE Piece widen_eight(Codes codes, uint32_t scale) {
    Piece wide;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t two = i % 2 == 0 ? codes[i / 2] : high_half(codes[i / 2]);
      wide[i] = hopper::multiply_bf16(widen_pair<Element::kE4m3>(two), scale);
    }
    return wide;
  }

  uint32_t scales_ = 0;  // the quarter's of the lane's two rows, in bf16
};

}  // namespace fmha::kernels::latent
