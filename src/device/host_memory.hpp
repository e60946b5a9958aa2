#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace fmha {

struct FreeHostMemory {
  void operator()(std::byte* memory) const { std::free(memory); }
};

using HostMemory = std::unique_ptr<std::byte[], FreeHostMemory>;

// Uninitialised, aligned to kAlignment, never null. Throws OutOfMemory.
HostMemory allocate_host(std::size_t bytes);

// What this process could still take without swapping or passing its container's limit.
std::uint64_t free_host_bytes();

}  // namespace fmha
