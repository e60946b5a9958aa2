#include "backends/registry.hpp"

namespace fmha {

std::vector<const fmha_backend*> built_in_backends() {
  return {fmha_native_backend(), cudnn_backend(), cpu_backend(), fmha_emu32_backend(),
          fmha_emu64_backend()};
}

Availability probe(const fmha_backend& backend) {
  if (backend.probe == nullptr) return {.available = true, .note = {}};
  fmha_message message{};
  const bool available = backend.probe(&message) == FMHA_OK;
  message.text[sizeof message.text - 1] = '\0';
  return {.available = available, .note = message.text};
}

std::vector<fmha_kernel_info> list_kernels(const fmha_backend& backend) {
  std::vector<fmha_kernel_info> kernels;
  while (backend.kernel_info != nullptr) {
    fmha_kernel_info info{};
    info.struct_size = sizeof info;
    if (backend.kernel_info(kernels.size(), &info) == 0) break;
    kernels.push_back(info);
  }
  return kernels;
}

}  // namespace fmha
