// The native backend of a build with no GPU code.
#include <cstdio>

#include "fmha/backend.h"

namespace {

fmha_status probe(fmha_message* message) {
  std::snprintf(message->text, sizeof message->text,
                "this build has no GPU kernels; install the CUDA toolkit or HIP, and build again");
  return FMHA_UNAVAILABLE;
}

fmha_status prepare(const fmha_problem* /*problem*/, const fmha_options* /*options*/,
                    fmha_plan** /*plan*/, fmha_plan_info* /*info*/, fmha_message* message) {
  return probe(message);
}

}  // namespace

const fmha_backend* fmha_native_backend() {
  static constexpr fmha_backend kBackend = {.struct_size = sizeof(fmha_backend),
                                            .problem_size = sizeof(fmha_problem),
                                            .interface_version = FMHA_INTERFACE_VERSION,
                                            .memory = FMHA_DEVICE_MEMORY,
                                            .name = "native",
                                            .probe = probe,
                                            .kernel_info = nullptr,
                                            .prepare = prepare,
                                            .run = nullptr,
                                            .release = nullptr,
                                            .report = nullptr};
  return &kBackend;
}
