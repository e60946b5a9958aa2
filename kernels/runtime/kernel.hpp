#pragma once

namespace fmha::kernels {

// A kernel whose only parameter is a struct.
struct Kernel {
  const void* function = nullptr;
  int threads = 0;
  int shared_bytes = 0;  // dynamic
};

}  // namespace fmha::kernels
