#pragma once

#include <string>
#include <vector>

#include "fmha/backend.h"

namespace fmha {

const fmha_backend* cpu_backend();
const fmha_backend* cudnn_backend();

// native, cudnn, cpu, emu32 and emu64, whether or not they can work on this machine.
std::vector<const fmha_backend*> built_in_backends();

struct Availability {
  bool available = false;
  std::string note;  // why not, or a version
};

Availability probe(const fmha_backend& backend);

std::vector<fmha_kernel_info> list_kernels(const fmha_backend& backend);

}  // namespace fmha
