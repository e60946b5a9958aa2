#include <omp.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string_view>

#include "device/facts.hpp"
#include "device/host_memory.hpp"

namespace fmha {
namespace {

// What follows `key` and its separators on the first line that starts with it; else empty.
std::string field(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    return line.substr(std::min(line.find_first_not_of(": \t", key.size()), line.size()));
  }
  return {};
}

// 0 where the file, the key or a number is missing.
std::uint64_t number(const char* path, std::string_view key = "") {
  return std::strtoull(field(path, key).c_str(), nullptr, 10);
}

std::uint64_t system_value(int name) { return std::max(0L, sysconf(name)); }

struct ControlGroup {
  const char *limit, *statistics, *used;
};

// Versions 2 and 1. File caches give way, so only anonymous memory counts as used.
constexpr ControlGroup kControlGroups[] = {
    {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon "},
    {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat",
     "total_rss "}};

}  // namespace

std::uint64_t free_host_bytes() {
  std::uint64_t bytes = number("/proc/meminfo", "MemAvailable") * 1024;
  if (bytes == 0) bytes = system_value(_SC_AVPHYS_PAGES) * system_value(_SC_PAGESIZE);
  for (const ControlGroup& group : kControlGroups) {
    if (const std::uint64_t limit = number(group.limit); limit > 0) {
      bytes = std::min(bytes, limit - std::min(limit, number(group.statistics, group.used)));
    }
  }
  return bytes;
}

DeviceFacts host_facts() {
  utsname system{};
  uname(&system);
  DeviceFacts facts;
  facts.name = field("/proc/cpuinfo", "model name");
  if (facts.name.empty()) facts.name = "host";
  facts.arch = system.machine;
  facts.processors = omp_get_max_threads();
  facts.clock_mhz =
      static_cast<double>(number("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq")) / 1e3;
  facts.memory_bytes = system_value(_SC_PHYS_PAGES) * system_value(_SC_PAGESIZE);
  facts.free_bytes = free_host_bytes();
  facts.l2_bytes = system_value(_SC_LEVEL2_CACHE_SIZE);
  return facts;
}

}  // namespace fmha
