#pragma once

#include "target/streaming.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Stages at the start of shared memory, of which all are on their way but the one in use. A
// `Loader` has has_more(), start(target) for its next step, and release() as Copies has.
template <int Stages, int StageBytes>
class StageRing {
  static_assert(Stages >= 2);

 public:
  static constexpr int kBytes = Stages * StageBytes;

  // The loader's targets lie in their stages as `first` does in the first one.
  FMHA_DEVICE explicit StageRing(uint32_t first = shared_base()) : first_(first), next_(first) {}

  // A barrier lies between the last use of the memory and this.
  template <class Loader>
  FMHA_DEVICE void begin(Loader& loader) {
    FMHA_ROLLED
    for (int stage = 1; stage < Stages; ++stage) {
      loader.release();
      fill(loader);
    }
  }

  // The address of the next step's stage. Gives up the one before.
  template <class Loader>
  FMHA_DEVICE uint32_t take(Loader& loader) {
    loader.release();
    wait_for_groups<Stages - 2>();
    sync_block();
    fill(loader);
    const uint32_t stage = shared_base() + taken_;
    taken_ = after(taken_, 0);
    return stage;
  }

  FMHA_DEVICE uint32_t stage_of(uint32_t target) const { return shared_base() + (target - first_); }

 private:
  static FMHA_DEVICE uint32_t after(uint32_t place, uint32_t first) {
    return place + StageBytes == first + kBytes ? first : place + StageBytes;
  }

  // Past the end the group is empty, so that the count of pending ones stays the same.
  template <class Loader>
  FMHA_DEVICE void fill(Loader& loader) {
    if (loader.has_more()) {
      loader.start(next_);
      next_ = after(next_, first_);
    }
    commit_copies();
  }

  uint32_t first_;
  uint32_t next_;
  uint32_t taken_ = 0;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
