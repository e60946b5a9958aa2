// The instructions of a kernel that reads its input once, several stages ahead, on every target.
#pragma once

#include "target/copies.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

#if defined(FMHA_AMD_LAYOUT)

template <int Count>
struct Streamer : Copies<Count> {
  FMHA_DEVICE explicit Streamer(bool /*evict_first*/) {}

  template <int Bytes>
  FMHA_DEVICE void copy(int index, uint32_t target, const void* source, bool valid) {
    if constexpr (Bytes == sizeof(Piece)) {
      this->start(index, target, source, valid);
    } else {
      shared_at<uint64_t>(target) = read_global<uint64_t>(source, valid);
    }
  }
};

FMHA_DEVICE void copy_word_async(uint32_t target, const float* source, bool valid) {
  shared_at<float>(target) = read_global<float>(source, valid);
}

FMHA_DEVICE void commit_copies() {}

template <int Pending>
FMHA_DEVICE void wait_for_groups() {}

#elif defined(FMHA_EMULATED_LANES)

template <int Count>
struct Streamer : Copies<Count> {
  explicit Streamer(bool /*evict_first*/) {}

  template <int Bytes>
  void copy(int /*index*/, uint32_t target, const void* source, bool valid) const {
    emulator::copy_async(target, source, valid, Bytes);
  }
};

inline void copy_word_async(uint32_t target, const float* source, bool valid) {
  emulator::copy_async(target, source, valid, sizeof(float));
}

using emulator::commit_copies;

template <int Pending>
void wait_for_groups() {
  emulator::wait_for_groups(Pending);
}

#else

// Copies 8 or 16 bytes at a time. With `evict_first` the data leaves L2 before
// anything else. Only sm_90 gets that hint, since it is where the code has run. CUDA 13 emits an
// illegal instruction for a copy with a hint whose target has a part in a uniform register.
template <int Count>
class Streamer : public Copies<Count> {
 public:
#if __CUDA_ARCH__ == 900
  FMHA_DEVICE explicit Streamer(bool evict_first) {
    if (evict_first) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy_));
    } else {
      asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy_));
    }
  }
#define FMHA_STREAM(LEVEL)                                      \
  "{ .reg .pred skip; setp.eq.b32 skip, %3, 0; cp.async." LEVEL \
  ".shared.global.L2::cache_hint.L2::128B [%0], [%1], %2, skip, %4; }"
#else
  FMHA_DEVICE explicit Streamer(bool /*evict_first*/) {}
#define FMHA_STREAM(LEVEL)                                      \
  "{ .reg .pred skip; setp.eq.b32 skip, %3, 0; cp.async." LEVEL \
  ".shared.global.L2::128B [%0], [%1], %2, skip; }"
#endif

  template <int Bytes>
  FMHA_DEVICE void copy(int /*index*/, uint32_t target, const void* source, bool valid) const {
    const int read = valid ? 1 : 0;
    if constexpr (Bytes == sizeof(Piece)) {
      asm volatile(FMHA_STREAM("cg")::"r"(target), "l"(source), "n"(Bytes), "r"(read), "l"(policy_)
                   : "memory");
    } else {
      asm volatile(FMHA_STREAM("ca")::"r"(target), "l"(source), "n"(Bytes), "r"(read), "l"(policy_)
                   : "memory");
    }
  }
#undef FMHA_STREAM

 private:
  uint64_t policy_ = 0;
};

// As copy_async, for one float.
FMHA_DEVICE void copy_word_async(uint32_t target, const float* source, bool valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(target), "l"(source),
               "r"(valid ? 4 : 0)
               : "memory");
}

// Closes a group of the calling thread's copies, which may be empty.
FMHA_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all its groups but the Pending latest.
template <int Pending>
FMHA_DEVICE void wait_for_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

#endif

#ifdef __CUDACC__

// Starts bringing 32 bytes into L2.
FMHA_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Stops the compiler from putting off the address's arithmetic until its use.
FMHA_DEVICE const char* computed_here(const char* address) {
  asm volatile("" : "+l"(address));
  return address;
}

#else

FMHA_DEVICE void prefetch(const void* /*address*/) {}
FMHA_DEVICE const char* computed_here(const char* address) { return address; }

#endif

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
