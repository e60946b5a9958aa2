// The small kernels before and after attention backward.
#pragma once

#include "hopper/backward_layout.cuh"
#include "hopper/tma.cuh"

namespace fmha::kernels::hopper {

template <Element Type, BackwardTile Tile>
class BackwardEnds {
  using Layout = BackwardLayout<Tile>;
  static constexpr int kDim = Tile.head_dim;
  static constexpr int kRows = Tile.rows;

  struct Place {
    int head;  // over the whole batch
    int block;
    Origin origin;

    FMHA_DEVICE Place(const BackwardParams& params, int record)
        : head(record / params.row_blocks),
          block(record % params.row_blocks),
          origin{head / params.heads, head % params.heads, block * kRows} {}
  };

  // The kernels that run next find in L2 what was touched last.
  static FMHA_DEVICE Place place_from_end(const BackwardParams& params) {
    return {params, static_cast<int>(gridDim.x - 1 - blockIdx.x)};
  }

  static FMHA_DEVICE uint4 read_eight(const RowPointer& tensor, Origin at, int column) {
    return __ldg(reinterpret_cast<const uint4*>(tensor.data + at.batch * tensor.batch +
                                                at.head * tensor.head + at.row * tensor.row +
                                                column));
  }

  static FMHA_DEVICE float dot(uint32_t left, uint32_t right) {
    const auto a = unpack<Type>(left);
    const auto b = unpack<Type>(right);
    return a[0] * b[0] + a[1] * b[1];
  }

  // Stores a tile that the whole block has written.
  template <int Rows>
  static FMHA_DEVICE void send(const CUtensorMap& map, Origin origin, SharedTile<Rows, kDim> tile) {
    fence_async_proxy();
    __syncthreads();
    if (threadIdx.x == 0) {
      store_tile(map, origin, tile);
      commit_stores();
      wait_for_stores_to_read();
    }
  }

 public:
  static constexpr int kThreads = kBackwardEndThreads;
  static_assert(kThreads == Layout::kConsumers * kGroupThreads);

  // A block per head and block of rows. Writes the statistics and clears the sums of dQ. A row that
  // is past the end or sees no key starts its scores as hidden, which makes all its weights 0.
  static FMHA_DEVICE void prepare(const BackwardParams& params) {
    constexpr int kRowThreads = kDim / 8;
    constexpr int kPassRows = kThreads / kRowThreads;
    constexpr int kPasses = kRows / kPassRows;
    static_assert(kRows % kPassRows == 0);
    allow_next_launch();
    const Place place = place_from_end(params);
    const int thread = static_cast<int>(threadIdx.x);
    const int column = thread % kRowThreads * 8;
    const int rows = params.band.columns;

    uint4 o[kPasses] = {};
    uint4 d_o[kPasses] = {};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      Origin at = place.origin;
      at.row += pass * kPassRows + thread / kRowThreads;
      if (at.row < rows && column < params.value_dim) {
        o[pass] = read_eight(params.o_rows, at, column);
        d_o[pass] = read_eight(params.d_o_rows, at, column);
      }
    }

    float* statistics = Layout::statistics(params, place.head, place.block);
    if (thread < kRows) {
      const int row = place.origin.row + thread;
      const float lse = row < rows ? params.lse[int64_t{place.head} * rows + row] : -kInfinity;
      statistics[Layout::kLse + Layout::statistic_of(thread)] =
          lse == -kInfinity ? params.hidden_score : -lse / params.scale;
    }

    auto* sums = reinterpret_cast<float4*>(Layout::dq_piece(params, place.head, place.block, 0));
#pragma unroll
    for (int i = 0; i < kRows * kDim / 4; i += kThreads) sums[i + thread] = {};

#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      float delta = dot(o[pass].x, d_o[pass].x) + dot(o[pass].y, d_o[pass].y) +
                    (dot(o[pass].z, d_o[pass].z) + dot(o[pass].w, d_o[pass].w));
#pragma unroll
      for (int lanes = kRowThreads / 2; lanes > 0; lanes /= 2) {
        delta += __shfl_xor_sync(kWholeWarp, delta, lanes);
      }
      const int row = pass * kPassRows + thread / kRowThreads;
      if (column == 0) statistics[Layout::kDelta + Layout::statistic_of(row)] = delta;
    }
  }

  // A block per head and block of rows. Scales and rounds the sums, and stores them as dQ.
  static FMHA_DEVICE void finish(const BackwardParams& params) {
    using RowTile = SharedTile<kRows, kDim>;
    __shared__ __align__(1024) unsigned char staging[RowTile::kBytes];
    const RowTile tile{shared_address(staging)};
    const Place place = place_from_end(params);
    const int group = warp_index() / kGroupWarps;
    wait_for_previous_launch();
    Accumulator<Layout::kPieceRows> sums{};
    add_in_register_order(sums, Layout::dq_piece(params, place.head, place.block, group));
    write_transposed(tile.panel(Layout::panel_of(group)).from_row(Layout::row_of(group)),
                     warp_index() % kGroupWarps, round_to<Type>(sums, params.scale));
    send(params.dq, place.origin, tile);
  }

  // A warpgroup per KV head, 64 keys and gradient. Adds up the shares of dK and dV.
  static FMHA_DEVICE void gather(const BackwardParams& params) {
    using GradientTile = SharedTile<kGroupRows, kDim>;
    __shared__ __align__(1024) unsigned char staging[GradientTile::kBytes];
    const GradientTile tile{shared_address(staging)};
    const int pieces = ceil_div(params.band.rows, kGroupRows);
    const int which = static_cast<int>(blockIdx.x % 2);
    const int piece = static_cast<int>(blockIdx.x / 2) % pieces;
    const int head = static_cast<int>(blockIdx.x / 2) / pieces;
    Accumulator<kDim> sums{};
    for (int share = head * params.shares; share < (head + 1) * params.shares; ++share) {
      add_in_register_order(sums, Layout::partial(params, share, piece, which));
    }
    write_rows(tile.from_row(warp_index() * kWarpRows),
               round_to<Type>(sums, which == Layout::kDk ? params.scale : 1));
    send(which == Layout::kDk ? params.dk : params.dv,
         {head / params.kv_heads, head % params.kv_heads, piece * kGroupRows}, tile);
  }
};

}  // namespace fmha::kernels::hopper
