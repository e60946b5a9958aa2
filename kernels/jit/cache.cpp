#include "jit/cache.hpp"

#include <sys/random.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "jit/sources.hpp"

namespace fmha::kernels::jit {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kLargestEntry = 64 << 20;

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::error_code last_error() { return {errno, std::generic_category()}; }

// The draft's name is random, since hosts that share the directory may have the same process ids.
std::error_code publish(const std::string& path, const std::string& bytes) {
  std::string noise(sizeof(uint64_t), '\0');
  if (getrandom(noise.data(), noise.size(), 0) < 0) return last_error();
  const std::string draft = path + "." + digest(noise);
  std::FILE* const file = std::fopen(draft.c_str(), "wxe");
  if (file == nullptr) return last_error();
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  if (std::fclose(file) == 0 && written && std::rename(draft.c_str(), path.c_str()) == 0) return {};
  const std::error_code error = last_error();
  std::remove(draft.c_str());
  return error;
}

}  // namespace

Cache::Cache() : directory_(variable("FMHA_CACHE_DIR")) {
  if (!directory_.empty()) return;
  if (const std::string caches = variable("XDG_CACHE_HOME"); !caches.empty()) {
    directory_ = caches + "/fmha_bench";
  } else if (const std::string home = variable("HOME"); !home.empty()) {
    directory_ = home + "/.cache/fmha_bench";
  }
}

std::string Cache::key(const std::string& compiler, const std::string& source) {
  static const std::string headers = [] {
    std::string all;
    for (const auto& [name, text] : kernel_sources()) all.append(name).append(text);
    return digest(all);
  }();
  return compiler + '\n' + headers + '\n' + source;
}

// An entry is the value's digest, the whole key and the value.
std::optional<std::string> Cache::find(const std::string& key) const {
  if (directory_.empty()) return std::nullopt;
  const std::string path = directory_ + '/' + digest(key);
  std::error_code unreadable;
  const std::uintmax_t size = fs::file_size(path, unreadable);
  const size_t head = digest("").size() + key.size();
  if (unreadable || size < head || size > kLargestEntry) return std::nullopt;
  std::FILE* const file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return std::nullopt;
  std::string entry(size, '\0');
  const bool whole = std::fread(entry.data(), 1, size, file) == size;
  std::fclose(file);
  std::string value = entry.substr(head);
  if (!whole || !entry.starts_with(digest(value) + key)) return std::nullopt;
  return value;
}

std::string Cache::store(const std::string& key, const std::string& value) const {
  const std::string way_out = "; name a directory in FMHA_CACHE_DIR";
  if (directory_.empty()) return "builds cannot be kept, since HOME is not set" + way_out;
  std::error_code error;
  fs::create_directories(directory_, error);
  if (!error) error = publish(directory_ + '/' + digest(key), digest(value) + key + value);
  return error ? "builds cannot be kept in " + directory_ + ": " + error.message() + way_out : "";
}

std::string digest(std::string_view bytes) {
  char digits[17];
  std::snprintf(digits, sizeof digits, "%016zx", std::hash<std::string_view>()(bytes));
  return digits;
}

}  // namespace fmha::kernels::jit
