#include "dispatch/architecture.hpp"
#include "dispatch/backend.hpp"

const fmha_backend* fmha_native_backend() {
  using namespace fmha::kernels;
  static constexpr fmha_backend kBackend = [] {
    fmha_backend backend = make_backend<gpu_machine, gpu_instances>("native", FMHA_DEVICE_MEMORY);
    backend.probe = [](fmha_message* message) {
      message->text[0] = '\0';
      return fmha::backends::guarded(message, [] {
        require_code_for(gpu_instances(), gpu_machine().current_gpu().architecture);
      });
    };
    return backend;
  }();
  return &kBackend;
}
