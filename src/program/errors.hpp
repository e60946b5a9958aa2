#pragma once

#include <stdexcept>

namespace fmha {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitAbsent = 77;
inline constexpr int kExitSignal = 128;  // plus the signal's number
inline constexpr int kExitFailure = 254;
inline constexpr int kExitUsage = 255;

// Bad input. The text names the flag or file, the value and the way out.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The device or library that was asked for is not on this machine.
class Absent : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace fmha
