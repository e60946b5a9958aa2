#pragma once

#include <cstddef>
#include <cstdint>

#include "fmha/backend.h"

namespace fmha::kernels {

// An array in the caller's workspace.
template <class Value>
struct Region {
  uint64_t offset = 0;

  Value* in(const fmha_buffers& buffers) const {
    return reinterpret_cast<Value*>(static_cast<std::byte*>(buffers.workspace) + offset);
  }
};

// Lays out the arrays of all that one call launches.
class Workspace {
 public:
  static constexpr uint64_t kAlignment = 256;  // of each array, and of the start that plans get

  template <class Value = std::byte>
  Region<Value> reserve(uint64_t count) {
    const uint64_t offset = bytes_;
    bytes_ += (count * sizeof(Value) + kAlignment - 1) / kAlignment * kAlignment;
    return {offset};
  }

  uint64_t bytes() const { return bytes_; }

 private:
  uint64_t bytes_ = 0;
};

}  // namespace fmha::kernels
