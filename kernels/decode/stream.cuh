// Brings a split's keys and values through a ring in shared memory. Every thread finds the rows
// that it copies by itself, so a page may have any size. Past the sequence and the head dims are
// zeros.
#pragma once

#include "decode/job.cuh"
#include "decode/ring.cuh"
#include "portable/warp.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// A stage holds K, then V, and then, in a general instance's stream of 8-bit codes, each key's
// scales for them.
template <Tile Shape, int ElementBytes>
class KeyStream {
  static constexpr int kRowBytes = Shape.head_dim * ElementBytes;
  using KeyTile = SharedTile<Shape.keys, ceil_div(kRowBytes, 32) * 16>;
  // Where a key fills only half of a panel's row, its value takes the other.
  static constexpr bool kSharesRows = ElementBytes == 1 && 2 * kRowBytes <= KeyTile::kRowBytes;
  static constexpr bool kHasScales = ElementBytes == 1 && Shape.general != 0;
  static constexpr int kTileBytes = (kSharesRows ? 1 : 2) * KeyTile::kBytes;
  static constexpr int kStageBytes = kTileBytes + (kHasScales ? 2 * 4 * Shape.keys : 0);
  // A general instance's codes have the room of its 16-bit values.
  static constexpr int kStages =
      kHasScales ? 2 * Shape.stages * SharedTile<Shape.keys, Shape.head_dim>::kBytes / kStageBytes
                 : Shape.stages;

  static constexpr int kRowThreads = kSharesRows ? 4 : 8;
  static constexpr int kPassRows = Shape.warps * kLanes / kRowThreads;
  static constexpr int kPasses = ceil_div(Shape.keys, kPassRows);
  static constexpr int kTilePieces = kPasses * KeyTile::kPanels;  // of a thread
  static_assert(Shape.keys % (Shape.warps * kLanes / 8) == 0);

  using Ring = StageRing<kStages, kStageBytes>;
  friend Ring;

  struct RowStarts {
    const char* of_pass[kPasses];
  };

 public:
  static constexpr int kBytes = Ring::kBytes;

  // Each of these starts at `key` of the block.
  struct Stage {
    uint32_t address;

    FMHA_DEVICE auto keys(int key) const { return window(KeyTile{address}, key, 0); }

    FMHA_DEVICE auto values(int key) const {
      return kSharesRows ? window(KeyTile{address}, key, kPanelColumns / 2)
                         : window(KeyTile{address + KeyTile::kBytes}, key, 0);
    }

    FMHA_DEVICE uint32_t key_scales(int key) const { return address + kTileBytes + 4 * key; }
    FMHA_DEVICE uint32_t value_scales(int key) const { return key_scales(Shape.keys + key); }
  };

  // Starts on all stages but one.
  FMHA_DEVICE KeyStream(const decode::Params& params, const DecodeJob& job)
      : params_(params),
        job_(job),
        map_(params.cache, job.sequence.index, {job.sequence.batch, job.sequence.first_key}),
        streamer_(params.evict_first),
        reader_(job.of_tile, job.steps.first, job.splits),
        step_(job.steps.first),
        listed_block_(reader_.take(step_).block),
        // See Streamer.
        ring_(in_own_register(KeyTile{shared_base()}.piece(own_row(), own_piece()))) {
    look_up(block());
    ring_.begin(*this);
  }

  // The next block. Gives up the one before.
  FMHA_DEVICE Stage take() { return {ring_.take(*this)}; }

 private:
  static FMHA_DEVICE int own_row() { return static_cast<int>(thread_index() / kRowThreads); }
  static FMHA_DEVICE int own_piece() { return static_cast<int>(thread_index() % kRowThreads); }

  static FMHA_DEVICE int key_of(int block, int pass) {
    return block * Shape.keys + pass * kPassRows + own_row();
  }

  static FMHA_DEVICE bool has_row_in(int pass) {
    return Shape.keys % kPassRows == 0 || key_of(0, pass) < Shape.keys;
  }

  FMHA_DEVICE int block() const { return job_.of_tile.is_listed() ? listed_block_ : step_; }

  FMHA_DEVICE bool exists(int pass) const {
    return key_of(block(), pass) < job_.sequence.band.columns;
  }

  FMHA_DEVICE void look_up(int block) {
    map_.look_up(next_, key_of(block, 0), kPassRows, job_.sequence.band.columns);
  }

  FMHA_DEVICE bool has_more() const { return step_ < job_.steps.end; }
  FMHA_DEVICE void release() { streamer_.release(); }

  // Loads return in order. So the next block's pages are asked for before this block's copies, and
  // are known while those are still in flight.
  FMHA_DEVICE void start(uint32_t own_key) {
    if (kHasScales && params_.scales.vary_by_key()) copy_scales({ring_.stage_of(own_key)});
    const RowStarts keys = starts_in(params_.keys);
    const RowStarts values = starts_in(params_.values);
    const int following = reader_.take(smaller(step_ + job_.splits, job_.steps.end - 1)).block;
    look_up(following);
    const uint32_t own_value =
        kSharesRows ? own_key ^ KeyTile::kRowBytes / 2 : own_key + KeyTile::kBytes;
    if (ElementBytes == 1 && params_.half_pieces) {
      FMHA_ROLLED
      for (int turn = 0; turn < 2; ++turn) {
        // Lanes differ in which half goes first, for the reason given at Streamer.
        const int offset = (turn + own_piece()) % 2 * 8;
        copy<8>(0, own_key, keys, params_.keys.columns, offset);
        copy<8>(1, own_value, values, params_.values.columns, offset);
      }
    } else {
      copy<16>(0, own_key, keys, params_.keys.columns, 0);
      copy<16>(1, own_value, values, params_.values.columns, 0);
    }
    step_ += job_.splits;
    listed_block_ = following;
  }

  FMHA_DEVICE RowStarts starts_in(const decode::Source& source) const {
    const int piece_offset = 16 * own_piece();
    const char* own = computed_here(source.data + job_.kv_head * source.head + piece_offset);
    RowStarts starts;
    FMHA_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const auto entry = params_.cache.within(next_[pass].entry);
      const auto row = static_cast<uint32_t>(next_[pass].row);
      starts.of_pass[pass] = computed_here(own + entry * source.entry + uint64_t{row} * source.row);
    }
    return starts;
  }

  // `Bytes` of each of the thread's pieces of the stage's `tile`, from `offset` on.
  template <int Bytes>
  FMHA_DEVICE void copy(int tile, uint32_t target, const RowStarts& starts, int columns,
                        int offset) {
    FMHA_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      if (!has_row_in(pass)) continue;
      FMHA_UNROLL
      for (int panel = 0; panel < KeyTile::kPanels; ++panel) {
        const int first = panel * KeyTile::kRowBytes + offset;
        streamer_.template copy<Bytes>(
            tile * kTilePieces + pass * KeyTile::kPanels + panel,
            target + offset + pass * kPassRows * KeyTile::kRowBytes + panel * KeyTile::kPanelBytes,
            starts.of_pass[pass] + first,
            exists(pass) && first / ElementBytes < columns - 16 / ElementBytes * own_piece());
      }
    }
  }

  // Of a row's threads, the first takes K's scale and the second V's.
  FMHA_DEVICE void copy_scales(Stage stage) const {
    if (own_piece() > 1) return;
    const Scales& scales = params_.scales;
    const PartScales& own = own_piece() == 0 ? scales.k : scales.v;
    const uint32_t target =
        own_piece() == 0 ? stage.key_scales(own_row()) : stage.value_scales(own_row());
    FMHA_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      if (!has_row_in(pass)) continue;
      const int owner = scales.scaling == FMHA_PER_PAGE
                            ? static_cast<int>(params_.cache.within(next_[pass].entry))
                            : job_.sequence.index;
      copy_word_async(target + 4 * pass * kPassRows,
                      own.address(owner, job_.kv_head, key_of(block(), pass)), exists(pass));
    }
  }

  const decode::Params& params_;
  const DecodeJob& job_;
  cache::KeyMap map_;
  Streamer<2 * kTilePieces> streamer_;
  StepReader reader_;
  int step_;          // the next to be copied
  int listed_block_;  // of that step
  Ring ring_;
  cache::Spot next_[kPasses] = {};
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
