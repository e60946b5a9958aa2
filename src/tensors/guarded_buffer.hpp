#pragma once

#include <optional>
#include <string>

#include "device/device.hpp"

namespace fmha {

// Repeated, it is a NaN in every floating-point type here, so that reading it spoils the result.
inline constexpr std::byte kPoison{0xFF};
inline constexpr std::size_t kGuardBytes = std::size_t{16} << 10;

// Device memory between two bands of poison, the second of which starts at its very last byte.
class GuardedBuffer {
 public:
  // Poisons all of it. `guard_bytes` is a multiple of kAlignment. Under a smaller `alignment`, the
  // contents have that and no more.
  GuardedBuffer(Device& device, std::size_t bytes, std::size_t guard_bytes = kGuardBytes,
                std::size_t alignment = kAlignment);

  Region contents() const;

  void poison_contents();
  void poison_all();

  // Where the nearest changed byte of a band is, such as "at byte 6 past its end".
  std::optional<std::string> breach() const;

 private:
  Allocation allocation_;
  Region guarded_;  // the contents and the bands
  std::size_t guard_bytes_;
};

}  // namespace fmha
