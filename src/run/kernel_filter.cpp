#include "run/kernel_filter.hpp"

#include <regex>

#include "backends/registry.hpp"

namespace fmha {

std::vector<fmha_kernel_info> matching_kernels(const fmha_backend& backend,
                                               const std::string& pattern) {
  const std::regex filter(pattern);
  std::vector<fmha_kernel_info> kernels = list_kernels(backend);
  std::erase_if(kernels, [&](const fmha_kernel_info& kernel) {
    return !std::regex_search(kernel.name, filter);
  });
  return kernels;
}

}  // namespace fmha
