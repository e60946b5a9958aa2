#include "run/kernel_filter.hpp"

#include <re2/re2.h>

#include <memory>
#include <stdexcept>

#include "backends/registry.hpp"

namespace fmha {

std::function<bool(const std::string&)> name_filter(const std::string& pattern) {
  RE2::Options options(RE2::Latin1);  // a plugin's names need not be UTF-8
  options.set_log_errors(false);
  const auto expression = std::make_shared<const RE2>(pattern, options);
  if (!expression->ok()) throw std::runtime_error(expression->error());
  return [expression](const std::string& name) { return RE2::PartialMatch(name, *expression); };
}

std::vector<fmha_kernel_info> matching_kernels(const fmha_backend& backend,
                                               const std::string& pattern) {
  const auto matches = name_filter(pattern);
  std::vector<fmha_kernel_info> kernels = list_kernels(backend);
  std::erase_if(kernels, [&](const fmha_kernel_info& kernel) { return !matches(kernel.name); });
  return kernels;
}

}  // namespace fmha
