// What plans need of whatever runs their kernels: CUDA, HIP or the emulator.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "runtime/kernel.hpp"

namespace fmha::kernels {

class Machine;

struct Gpu {
  const Machine* machine;
  std::string architecture;  // "sm_90", "gfx90a", "emu32"
  int sm_count;              // that a kernel may use
  bool limited = false;      // the caller has set that count
};

// Every call throws std::runtime_error on failure.
class Machine {
 public:
  virtual ~Machine() = default;

  virtual Gpu current_gpu() const = 0;  // its error is a backends::Unavailable

  virtual const Kernel& mover() const = 0;     // of cache/move.cuh
  virtual const Kernel& repairer() const = 0;  // of portable/repair.cuh

  // Loads a kernel on the current GPU and grants it its shared memory.
  virtual void load(const Kernel& kernel) const = 0;
  virtual int registers(const Kernel& kernel) const = 0;
  virtual void launch(const Kernel& kernel, int blocks, const void* params, void* stream) const = 0;

  // A copy in the GPU's memory, ready for work on any stream.
  virtual std::shared_ptr<void> upload(const void* data, size_t bytes) const = 0;
};

const Machine& gpu_machine();  // only in a build with GPU code

// Likewise. The handle of a kernel in a binary, which stays loaded. Throws std::runtime_error.
const void* load_function(const std::string& binary, const std::string& name);

}  // namespace fmha::kernels
