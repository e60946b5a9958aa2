// Brings a part's keys and values through a ring in shared memory. Every thread finds the rows that
// it copies by itself, so a page may have any size. Past the sequence and the head dims are zeros.
#pragma once

#include "common/shared_tile.hpp"
#include "decode/job.cuh"
#include "target/narrow.cuh"
#include "target/streaming.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Tile Shape, bool Widens>
class KeyStream {
  static constexpr int kPassRows = Shape.warps * kLanes / 8;
  static constexpr int kPasses = Shape.keys / kPassRows;
  static_assert(Shape.stages >= 2 && Shape.keys % kPassRows == 0);

 public:
  using KeyTile = SharedTile<Shape.keys, Shape.head_dim>;
  static constexpr int kStageBytes = 2 * KeyTile::kBytes;
  static constexpr int kBytes = Shape.stages * kStageBytes;

  // Starts on all stages but one.
  FMHA_DEVICE KeyStream(const decode::Params& params, const DecodeJob& job)
      : params_(params),
        job_(job),
        map_(params.cache, job.sequence.index, {job.sequence.batch, job.sequence.first_key}),
        streamer_(params.read_once),
        block_(job.blocks.first),
        own_first_(in_own_register(KeyTile{shared_base()}.piece(own_row(), own_piece()))),
        own_next_(own_first_) {
    look_up();
    for (int stage = 1; stage < Shape.stages; ++stage) fill();
  }

  // The next block's keys, with its values behind them. Gives up the block before.
  FMHA_DEVICE KeyTile take() {
    wait_for_groups<Shape.stages - 2>();
    if (narrow()) widen_own_pieces();
    sync_block();
    fill();
    const KeyTile keys{shared_base() + taken_};
    taken_ = taken_ + kStageBytes == kBytes ? 0 : taken_ + kStageBytes;
    return keys;
  }

 private:
  static FMHA_DEVICE int own_row() { return static_cast<int>(thread_index() / 8); }
  static FMHA_DEVICE int own_piece() { return static_cast<int>(thread_index() % 8); }

  FMHA_DEVICE bool narrow() const { return Widens && is_narrow(params_.input_type); }
  FMHA_DEVICE int key_of(int pass) const {
    return block_ * Shape.keys + pass * kPassRows + own_row();
  }

  // A step ahead of the copies, so that they never wait for the table of pages.
  FMHA_DEVICE void look_up() {
    if (block_ >= job_.blocks.end) return;
    FMHA_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      spots_[pass] = map_[smaller(key_of(pass), job_.sequence.band.columns - 1)];
    }
  }

  FMHA_DEVICE void fill() {
    if (block_ < job_.blocks.end) {
      if (narrow()) {
        copy<uint8_t>(own_next_, params_.k, params_.dim);
        copy<uint8_t>(own_next_ + KeyTile::kBytes, params_.v, params_.value_dim);
      } else {
        copy<uint16_t>(own_next_, params_.k, params_.dim);
        copy<uint16_t>(own_next_ + KeyTile::kBytes, params_.v, params_.value_dim);
      }
      own_next_ =
          own_next_ + kStageBytes == own_first_ + kBytes ? own_first_ : own_next_ + kStageBytes;
      block_ += job_.stride;
      look_up();
    }
    commit_copies();
  }

  template <class Word>
  FMHA_DEVICE void copy(uint32_t target, const Tensor& tensor, int columns) const {
    const Word* own =
        reinterpret_cast<const Word*>(tensor.data) + job_.kv_head * tensor.head + 8 * own_piece();
    FMHA_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const Word* row = own + spots_[pass].entry * tensor.batch + spots_[pass].row * tensor.row;
      const bool exists = key_of(pass) < job_.sequence.band.columns;
      FMHA_UNROLL
      for (int panel = 0; panel < KeyTile::kPanels; ++panel) {
        const int column = panel * kPanelColumns;
        streamer_.copy<8 * sizeof(Word)>(
            target + pass * kPassRows * KeyTile::kRowBytes + panel * KeyTile::kPanelBytes,
            row + column, exists && column < columns - 8 * own_piece());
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
    constexpr int kTogether = 4;
    static_assert(kStageBytes % (kTogether * kPassBytes) == 0);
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
  cache::Spot spots_[kPasses] = {};
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
