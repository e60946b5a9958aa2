// Instances that the build left to be compiled when a plan first needs them.
#pragma once

#include <functional>
#include <string>

#include "runtime/instance.hpp"
#include "runtime/machine.hpp"

namespace fmha::kernels::jit {

using Loader = const void* (*)(const std::string& binary, const std::string& name);

// An instance with a `source`, with kernels that can be launched. The first call for an
// architecture, such as "sm_90a", finds them in the cache or compiles them, which it says on
// stderr. Other threads that need the same wait for it. Throws NoCompiler and std::runtime_error.
const Instance& compiled(const Instance& deferred, const std::string& architecture,
                         Loader load = load_function);

// While it lives, hears when its own thread begins and ends compiling.
class Listener {
 public:
  explicit Listener(std::function<void(bool compiling)> hear);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  static void tell(bool compiling);

 private:
  std::function<void(bool)> hear_;
  const Listener* outer_;
};

}  // namespace fmha::kernels::jit
