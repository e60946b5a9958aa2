// Compilers' outputs on disk. An entry appears whole or not at all, so processes need no lock.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fmha::kernels::jit {

class Cache {
 public:
  // In FMHA_CACHE_DIR, or else fmha_bench in the user's cache directory.
  Cache();

  // `compiler` is all that decides the output, but for the sources.
  static std::string key(const std::string& compiler, const std::string& source);

  // Nothing where the entry is absent, damaged or another key's.
  std::optional<std::string> find(const std::string& key) const;

  // Returns why the entry cannot be kept and the way out, or nothing.
  [[nodiscard]] std::string store(const std::string& key, const std::string& value) const;

 private:
  std::string directory_;  // empty for a user with no home
};

std::string digest(std::string_view bytes);

}  // namespace fmha::kernels::jit
