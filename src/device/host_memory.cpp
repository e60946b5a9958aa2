#include "device/host_memory.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include "device/device.hpp"

namespace fmha {

HostMemory allocate_host(std::size_t bytes) {
  // Faulting in 4 KiB pages would cost more than filling them.
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const std::size_t alignment = bytes >= kHugePage ? kHugePage : kAlignment;
  const std::size_t rounded = (bytes / alignment + 1) * alignment;
  HostMemory memory(static_cast<std::byte*>(std::aligned_alloc(alignment, rounded)));
  if (!memory) {
    throw OutOfMemory(
        fmt::format("the host refused {} bytes, with {} bytes free", bytes, free_host_bytes()));
  }
  if (alignment == kHugePage) madvise(memory.get(), rounded, MADV_HUGEPAGE);
  return memory;
}

}  // namespace fmha
