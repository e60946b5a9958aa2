#pragma once

#include <string>

namespace fmha {

extern const char* const kVersion;
extern const char* const kCommit;  // "unknown" when built outside a git checkout

inline std::string version_line() {
  return std::string("fmha_bench ") + kVersion + " (" + kCommit + ")";
}

}  // namespace fmha
