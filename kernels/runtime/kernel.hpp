#pragma once

namespace fmha::kernels {

// A kernel whose only parameter is a struct.
struct Kernel {
  const void* function = nullptr;
  int threads = 0;
  int shared_bytes = 0;       // dynamic
  bool loaded = false;        // at run time, so `function` is the loader's handle
  bool starts_early = false;  // may start before the last kernel ends, and waits for it by itself
};

}  // namespace fmha::kernels
