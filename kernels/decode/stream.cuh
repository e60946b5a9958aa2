// Brings a split's keys and values through a ring in shared memory. Every thread finds the rows
// that it copies by itself, so a page may have any size. Past the sequence and the head dims are
// zeros.
#pragma once

#include "common/shared_tile.hpp"
#include "decode/job.cuh"
#include "target/fp8.cuh"
#include "target/streaming.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Tile Shape, bool Widens>
class KeyStream {
  static constexpr int kPassRows = Shape.warps * kLanes / 8;
  static constexpr int kPasses = Shape.keys / kPassRows;
  static_assert(Shape.stages >= 2 && Shape.keys % kPassRows == 0);

  struct RowStarts {
    const char* of_pass[kPasses];
  };

 public:
  using KeyTile = SharedTile<Shape.keys, Shape.head_dim>;
  static constexpr int kStageBytes = 2 * KeyTile::kBytes;
  static constexpr int kBytes = Shape.stages * kStageBytes;

  // Starts on all stages but one.
  FMHA_DEVICE KeyStream(const decode::Params& params, const DecodeJob& job)
      : params_(params),
        job_(job),
        map_(params.cache, job.sequence.index, {job.sequence.batch, job.sequence.first_key}),
        streamer_(params.evict_first),
        block_(job.blocks.first),
        own_first_(in_own_register(KeyTile{shared_base()}.piece(own_row(), own_piece()))),
        own_next_(own_first_) {
    look_up(block_);
    FMHA_ROLLED
    for (int stage = 1; stage < Shape.stages; ++stage) fill();
  }

  // The next block's keys, with its values behind them. Gives up the block before.
  FMHA_DEVICE KeyTile take() {
    wait_for_groups<Shape.stages - 2>();
    if (fp8()) widen_own_pieces();
    sync_block();
    fill();
    const KeyTile keys{shared_base() + taken_};
    taken_ = taken_ + kStageBytes == kBytes ? 0 : taken_ + kStageBytes;
    return keys;
  }

 private:
  static FMHA_DEVICE int own_row() { return static_cast<int>(thread_index() / 8); }
  static FMHA_DEVICE int own_piece() { return static_cast<int>(thread_index() % 8); }

  FMHA_DEVICE bool fp8() const { return Widens && is_fp8(params_.input_type); }

  static FMHA_DEVICE int key_of(int block, int pass) {
    return block * Shape.keys + pass * kPassRows + own_row();
  }

  FMHA_DEVICE void look_up(int block) {
    if (params_.cache.paged) {
      const int last = job_.sequence.band.columns - 1;
      FMHA_UNROLL
      for (int pass = 0; pass < kPasses; ++pass)
        next_[pass] = map_.in_pages(smaller(key_of(block, pass), last));
    } else {
      FMHA_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) next_[pass] = map_.in_one_run(key_of(block, pass));
    }
  }

  // Loads return in order. So the next block's pages are asked for before this block's copies, and
  // are known while those are still in flight.
  FMHA_DEVICE void fill() {
    if (block_ < job_.blocks.end) {
      const RowStarts keys = starts_in(params_.keys);
      const RowStarts values = starts_in(params_.values);
      look_up(smaller(block_ + job_.splits, job_.blocks.end - 1));
      if (fp8()) {
        copy<1>(own_next_, keys, params_.keys.columns);
        copy<1>(own_next_ + KeyTile::kBytes, values, params_.values.columns);
      } else {
        copy<2>(own_next_, keys, params_.keys.columns);
        copy<2>(own_next_ + KeyTile::kBytes, values, params_.values.columns);
      }
      own_next_ =
          own_next_ + kStageBytes == own_first_ + kBytes ? own_first_ : own_next_ + kStageBytes;
      block_ += job_.splits;
    }
    commit_copies();
  }

  FMHA_DEVICE RowStarts starts_in(const decode::Source& source) const {
    const int piece_offset = (fp8() ? 8 : 16) * own_piece();
    const char* own = source.data + job_.kv_head * source.head + piece_offset;
    RowStarts starts;
    FMHA_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const auto entry = params_.cache.within(next_[pass].entry);
      const auto row = static_cast<uint32_t>(next_[pass].row);
      starts.of_pass[pass] = computed_here(own + entry * source.entry + uint64_t{row} * source.row);
    }
    return starts;
  }

  template <int ElementBytes>
  FMHA_DEVICE void copy(uint32_t target, const RowStarts& starts, int columns) const {
    FMHA_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool exists = key_of(block_, pass) < job_.sequence.band.columns;
      FMHA_UNROLL
      for (int panel = 0; panel < KeyTile::kPanels; ++panel) {
        const int column = panel * kPanelColumns;
        streamer_.copy<8 * ElementBytes>(
            target + pass * kPassRows * KeyTile::kRowBytes + panel * KeyTile::kPanelBytes,
            starts.of_pass[pass] + int64_t{column} * ElementBytes,
            exists && column < columns - 8 * own_piece());
      }
    }
  }

  // Eight codes arrive at the start of the place that they fill as bf16.
  FMHA_DEVICE void widen_own_pieces() const {
    if (params_.input_type == Element::kE4m3) {
      widen_own_pieces<Element::kE4m3>();
    } else {
      widen_own_pieces<Element::kE5m2>();
    }
  }

  template <Element Type>
  FMHA_DEVICE void widen_own_pieces() const {
    constexpr int kPassBytes = kPassRows * KeyTile::kRowBytes;
    constexpr int kTogether = 8;
    static_assert(kStageBytes % (kTogether * kPassBytes) == 0);
    FMHA_ROLLED
    for (int offset = 0; offset < kStageBytes; offset += kTogether * kPassBytes) {
      const uint32_t first = own_first_ + taken_ + offset;
      Codes codes[kTogether];
      FMHA_UNROLL
      for (int i = 0; i < kTogether; ++i) codes[i] = shared_at<Codes>(first + i * kPassBytes);
      FMHA_UNROLL
      for (int i = 0; i < kTogether; ++i)
        shared_at<Piece>(first + i * kPassBytes) = widen<Type>(codes[i]);
    }
  }

  const decode::Params& params_;
  const DecodeJob& job_;
  cache::KeyMap map_;
  Streamer streamer_;
  int block_;  // the next to be copied
  uint32_t own_first_;
  uint32_t own_next_;
  uint32_t taken_ = 0;
  cache::Spot next_[kPasses] = {};
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
