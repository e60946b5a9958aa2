// A warp's 16 rows of Q, on their way to being the scores' right factor.
#pragma once

#include "common/wide_queries.cuh"
#include "latent/rows.cuh"
#include "latent/transposed/storage.cuh"

namespace fmha::kernels::latent::transposed {

// A lane takes 16 columns of each panel, in an accumulator's two rows.
template <LatentTile Tile>
class QueryStrip {
  using Queries = typename Storage<Tile>::Queries;
  static constexpr int kPieces = 2 * kHalves;  // of a panel
  using Part = Fragment<kPanelColumns>;

 public:
  FMHA_DEVICE QueryStrip(Queries tile, int warp)
      : first_(warp * decode::kStripRows), rows_(tile.from_row(first_)), lane_(own_lane()) {}

  FMHA_DEVICE void copy(const Params& params, const DecodeJob& job) const {
    copy_rows(rows_, reinterpret_cast<const char*>(params.q.data),
              query_offset(params, job, first_ + static_cast<int>(lane_ % decode::kStripRows)),
              params.dim);
  }

  // Makes them fp16. ldmatrix gives a lane four neighbouring codes where a left factor has two
  // pairs 8 apart, so Q's columns move likewise. Gives the unit of the upper row in even lanes, and
  // of the lower in odd ones.
  FMHA_DEVICE float arrange(Element type) const {
    wait_for_copies();
    __syncwarp();
    const bool fits = type == Element::kBf16;
    Fragment<16> peaks{};
#pragma unroll 3
    for (int panel = 0; fits && panel < Queries::kPanels; ++panel) raise_peaks(peaks, read(panel));
    float units[kHalves] = {1, 1};
    float factors[kHalves] = {};
#pragma unroll
    for (int half = 0; fits && half < kHalves; ++half)
      factors[half] = fitting_factor(peaks, half, units[half]);
#pragma unroll 1
    for (int panel = 0; panel < Queries::kPanels; ++panel) {
      Part own = read(panel);
#pragma unroll
      for (int i = 0; fits && i < Part::kCount; ++i)
        own.pairs[i] = fit_pair(own.pairs[i], factors[i % kHalves]);
#pragma unroll
      for (int i = 0; i < kPieces; ++i)
        piece(panel, i) = {{own.pairs[i], own.pairs[i + 4], own.pairs[i + 8], own.pairs[i + 12]}};
    }
    return lane_ % 2 == 0 ? units[0] : units[1];
  }

 private:
  // The lane's. They alternate between its rows, as a Part's pairs do.
  FMHA_DEVICE Piece& piece(int panel, int index) const {
    const uint32_t first =
        rows_.piece(static_cast<int>(lane_ / 4), static_cast<int>(lane_ % 4 * 2));
    return shared_at<Piece>((first ^ index / 2 * sizeof(Piece)) +
                            index % 2 * 8 * Queries::kRowBytes + panel * Queries::kPanelBytes);
  }

  FMHA_DEVICE Part read(int panel) const {
    Part part;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const Piece own = piece(panel, i);
#pragma unroll
      for (int j = 0; j < 4; ++j) part.pairs[i / 2 * 8 + 2 * j + i % 2] = own[j];
    }
    return part;
  }

  static FMHA_DEVICE void raise_peaks(Fragment<16>& peaks, const Part& values) {
    constexpr uint32_t kMagnitudes = 0x7fff7fff;
#pragma unroll
    for (int i = 0; i < Part::kCount; ++i)
      peaks.pairs[i % 4] = __vmaxu2(peaks.pairs[i % 4], values.pairs[i] & kMagnitudes);
  }

  int first_;
  Queries rows_;
  unsigned lane_;
};

}  // namespace fmha::kernels::latent::transposed
