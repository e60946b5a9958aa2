// The cudnn backend of a build without cuDNN. The build says why in FMHA_CUDNN_ABSENT.
#include "backends/registry.hpp"
#include "fmha/boundary.hpp"

namespace fmha {

const fmha_backend* cudnn_backend() {
  static constexpr fmha_backend kBackend = [] {
    fmha_backend backend = backends::blank_backend("cudnn", FMHA_DEVICE_MEMORY);
    backend.probe = [](fmha_message* message) {
      return backends::report(FMHA_UNAVAILABLE, FMHA_CUDNN_ABSENT, message);
    };
    backend.prepare = [](const fmha_problem*, const fmha_options*, fmha_plan**, fmha_plan_info*,
                         fmha_message* message) { return cudnn_backend()->probe(message); };
    return backend;
  }();
  return &kBackend;
}

}  // namespace fmha
