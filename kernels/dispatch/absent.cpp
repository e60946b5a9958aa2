// The native backend of a build with no GPU code.
#include "dispatch/compiled.hpp"
#include "fmha/boundary.hpp"
#include "runtime/machine.hpp"

namespace {

constexpr const char* kNoKernels =
    "this build has no GPU kernels; install the CUDA toolkit or HIP, and build again";

fmha_status probe(fmha_message* message) {
  return fmha::backends::report(FMHA_UNAVAILABLE, kNoKernels, message);
}

fmha_status prepare(const fmha_problem* /*problem*/, const fmha_options* /*options*/,
                    fmha_plan** /*plan*/, fmha_plan_info* /*info*/, fmha_message* message) {
  return probe(message);
}

}  // namespace

const fmha_backend* fmha_native_backend() {
  static constexpr fmha_backend kBackend = [] {
    fmha_backend backend = fmha::backends::blank_backend("native", FMHA_DEVICE_MEMORY);
    backend.probe = probe;
    backend.prepare = prepare;
    return backend;
  }();
  return &kBackend;
}

const fmha_backend* fmha::kernels::native_with(const std::vector<Compiled>& /*kernels*/) {
  return fmha_native_backend();
}

const void* fmha::kernels::load_function(const std::string& /*binary*/,
                                         const std::string& /*name*/) {
  throw backends::Unavailable(kNoKernels);
}
