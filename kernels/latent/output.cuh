// From a warp's registers to its rows of O, or of its split's partial result.
#pragma once

#include "latent/results.cuh"
#include "latent/storage.cuh"

namespace fmha::kernels::latent {

// So that each store fills whole lines, they go by way of the warp's 16 rows of a panel in shared
// memory.
template <Element Type, LatentTile Tile>
class OutputRows {
  using Staging = SharedTile<kBlockRows, kPanelColumns>;
  static constexpr int kRowLanes = Staging::kRowBytes / sizeof(Piece);
  static constexpr int kStoreRows = kLanes / kRowLanes;
  static constexpr int kStores = decode::kStripRows / kStoreRows;  // for a panel

 public:
  FMHA_DEVICE OutputRows(const Params& params, const DecodeJob& job, int warp, Staging staging)
      : results_(params, job),
        job_(job),
        staging_(staging.from_row(warp * decode::kStripRows)),
        lane_(fresh_lane() & (kLanes - 1)),
        first_(first_row_of<Tile>(warp)) {}

  // The accumulators follow each other from `column` on.
  template <class... Sums>
  FMHA_DEVICE void store(int column, const Sums&... sums) const {
    const int rows = uniform(job_.rows) - first_;
    if (rows <= 0) return;
    const int value_bytes = results_.value_bytes();
    char* const own = results_.row(first_ + lane_ % decode::kStripRows);
    const int start = column * value_bytes + lane_ % kRowLanes * int{sizeof(Piece)};
    Lines lines{{}, rows - lane_ / kRowLanes, results_.columns() * value_bytes - start};
#pragma unroll
    for (int i = 0; i < kStores; ++i)
      lines.targets[i] = from_lane(own, lane_ / kRowLanes + i * kStoreRows) + start;
    int done = 0;
    if (value_bytes == 4) {
      (store_floats(sums, lines, done), ...);
    } else {
      (store_rounded(sums, lines, done), ...);
    }
  }

  FMHA_DEVICE void store_lse(const Lse (&lse)[kHalves]) const {
    const int row = first_ + lane_row(lane_) + lane_ % 2 * 8;
    if (row >= job_.rows || lane_ % 4 >= kHalves) return;
    results_.store_lse(row, lane_ % 2 == 0 ? lse[0] : lse[1]);
  }

 private:
  // Where a lane's pieces go, and how many rows and bytes there are from its first on.
  struct Lines {
    char* targets[kStores];
    int rows;
    int bytes;
  };

  template <int Columns>
  FMHA_DEVICE void store_floats(const Accumulator<Columns>& sums, const Lines& lines,
                                int& done) const {
    constexpr int kStaged = 16;  // values of a lane
    const uint32_t own = staging_.piece(lane_row(lane_), lane_ % 4 / 2) + lane_ % 2 * 8;
#pragma unroll
    for (int first = 0; first < sums.kCount; first += kStaged) {
#pragma unroll
      for (int i = 0; i < kStaged; i += 2) {
        shared_at<Vector<float, 2>>((own ^ i / 4 * 32) +
                                    sums.half_of(i) * 8 * Staging::kRowBytes) = {
            {sums[first + i], sums[first + i + 1]}};
      }
      send(lines, done);
    }
  }

  template <int Columns>
  FMHA_DEVICE void store_rounded(const Accumulator<Columns>& sums, const Lines& lines,
                                 int& done) const {
#pragma unroll
    for (int step = 0; step < Columns / 16; ++step) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[i] = pack<Type>(sums[8 * step + 2 * i], sums[8 * step + 2 * i + 1]);
      stmatrix(matrix_row(staging_, lane_, step % 4), pairs);
      if (step % 4 == 3) send(lines, done);
    }
  }

  FMHA_DEVICE void send(const Lines& lines, int& done) const {
    Piece pieces[kStores];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kStores; ++i) {
      pieces[i] =
          shared_at<Piece>(staging_.piece(i * kStoreRows + lane_ / kRowLanes, lane_ % kRowLanes));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kStores; ++i) {
      if (i * kStoreRows < lines.rows && done < lines.bytes)
        *reinterpret_cast<Piece*>(lines.targets[i] + done) = pieces[i];
    }
    done += Staging::kRowBytes;
  }

  Results<Type, Tile> results_;
  const DecodeJob& job_;
  Staging staging_;
  int lane_;
  int first_;
};

}  // namespace fmha::kernels::latent
