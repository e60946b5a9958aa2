// Products whose left factor is widened from codes, in registers, while earlier steps run.
#pragma once

#include "hopper/wgmma.cuh"
#include "latent/transposed/storage.cuh"

namespace fmha::kernels::latent::transposed {

// 32 codes of 16 keys, as ldmatrix gives them, and the two left factors that they make.
using Chunk = Fragment<16>;
using WideChunk = Fragment<32>;

// The low or high two of four codes.
FMHA_DEVICE uint32_t widen_half(uint32_t codes, int high) {
  return widen_to_fp16<Element::kE4m3>(high != 0 ? high_half(codes) : codes);
}

// Starts issue(n, widen(read(n))) for each chunk n. It reads `Ahead` chunks early, and has up to
// `Running` in the tensor cores.
template <int Chunks, int Ahead, int Running>
class Pipeline {
 public:
  template <class Read, class Widen, class Issue>
  FMHA_DEVICE void start(Read read, Widen widen, Issue issue) {
    Chunk codes[Ahead];
#pragma unroll
    for (int n = 0; n < Ahead; ++n) codes[n] = read(n);
#pragma unroll
    for (int n = 0; n < Chunks; ++n) {
      if (n >= Running) hopper::wait_for<Running - 1>(codes[n % Ahead]);
      WideChunk& wide = wide_[n % Running];
      wide = widen(codes[n % Ahead]);
      if (n + Ahead < Chunks) codes[n % Ahead] = read(n + Ahead);
      hopper::pin(wide);
      issue(n, wide);
      hopper::wgmma_commit();
    }
  }

 private:
  WideChunk wide_[Running];
};

}  // namespace fmha::kernels::latent::transposed
