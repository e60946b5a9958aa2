// Barriers and the other ways in which Hopper's warps wait for each other.
#pragma once

#include "sm90/instructions.cuh"

namespace fmha::kernels::sm90 {

inline constexpr int kGroupThreads = 128;  // a warpgroup

// The block's dynamic shared memory, aligned as swizzled tiles need.
template <class Storage>
FMHA_DEVICE Storage& shared_storage() {
  return shared_at<Storage>(shared_base());
}

// One arrival for the calling warp, once all its lanes' cp.async copies have landed.
FMHA_DEVICE void arrive_after_copies(Barrier barrier) {
  barrier.track_copies();
  __syncwarp();
  barrier.arrive_for_warp();
}

// A place in a ring of buffers. Where the slots are a small power of two it takes one register.
template <int Slots, bool Counts = Slots == 1 || Slots == 2 || Slots == 4>
struct Cursor {
  uint32_t count = 0;

  static FMHA_DEVICE Cursor at(uint32_t slot, uint32_t parity) { return {slot + parity * Slots}; }

  FMHA_DEVICE uint32_t slot() const { return count % Slots; }
  FMHA_DEVICE uint32_t parity() const { return count / Slots % 2; }

  // Gives the current place and moves on.
  FMHA_DEVICE Cursor next() { return {count++}; }
};

template <int Slots>
struct Cursor<Slots, false> {
  uint32_t index = 0;
  uint32_t lap = 0;

  static FMHA_DEVICE Cursor at(uint32_t slot, uint32_t parity) { return {slot, parity}; }

  FMHA_DEVICE uint32_t slot() const { return index; }
  FMHA_DEVICE uint32_t parity() const { return lap; }

  FMHA_DEVICE Cursor next() {
    const Cursor current = *this;
    if (++index == Slots) {
      index = 0;
      lap ^= 1;
    }
    return current;
  }
};

// The barriers of a ring of buffers that one side fills and another drains. Lives in shared memory.
template <int Slots>
class Ring {
 public:
  FMHA_DEVICE void init(int fillers, int drainers) {
#pragma unroll
    for (uint32_t slot = 0; slot < Slots; ++slot) {
      full({slot}).init(fillers);
      empty({slot}).init(drainers);
    }
  }

  FMHA_DEVICE Barrier full(Cursor<Slots> at) const {
    return {shared_address(full_) + 8 * at.slot()};
  }
  FMHA_DEVICE Barrier empty(Cursor<Slots> at) const {
    return {shared_address(empty_) + 8 * at.slot()};
  }

  FMHA_DEVICE Cursor<Slots> wait_empty(Cursor<Slots>& cursor) const {
    empty(cursor).wait(cursor.parity() ^ 1);  // passes at once on the first lap
    return cursor.next();
  }

  FMHA_DEVICE void wait_at(Cursor<Slots> at) const { full(at).wait(at.parity()); }

  FMHA_DEVICE Cursor<Slots> wait_full(Cursor<Slots>& cursor) const {
    wait_at(cursor);
    return cursor.next();
  }

  // Called by each draining warp. Where ordinary loads have read the slot, racecheck sees them
  // ordered only if every lane arrives by itself.
  FMHA_DEVICE void release(Cursor<Slots> at) const { empty(at).arrive_for_warp(); }

  // For a warp that has read the slot with ordinary loads. An arrival can overtake those, and so
  // can the copy that refills the slot.
  FMHA_DEVICE void release_after_loads(Cursor<Slots> at) const {
    fence_async_proxy();
    __syncwarp();
    release(at);
  }

 private:
  uint64_t full_[Slots];
  uint64_t empty_[Slots];
};

// Makes two warpgroups issue their products in turns, so that one's run under the other's
// arithmetic. Left alone they can fall into step, and then the tensor cores idle while both
// compute. Both must take as many turns.
class Turns {
 public:
  FMHA_DEVICE Turns(int group, bool enabled = true) : group_(group), enabled_(enabled) {}

  // Once before the first turn, and once after the last.
  FMHA_DEVICE void begin() const {
    if (group_ == 1) pass();
  }
  FMHA_DEVICE void end() const {
    if (group_ == 0) take();
  }

  FMHA_DEVICE void take() const {
    if (enabled_) sync_named<2 * kGroupThreads>(1 + group_);
  }
  // ptxas moves arithmetic past a barrier, into the turn. It cannot move what `zero` comes from.
  FMHA_DEVICE void take_after(uint32_t zero) const {
    if (enabled_) sync_named<2 * kGroupThreads>(1 + group_ + zero);
  }
  FMHA_DEVICE void pass() const {
    if (enabled_) arrive_named<2 * kGroupThreads>(2 - group_);
  }

 private:
  int group_;
  bool enabled_;
};

}  // namespace fmha::kernels::sm90
