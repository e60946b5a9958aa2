// Stands in for gpu/ in a build with no GPU code.
#include "device/device.hpp"

namespace fmha {
namespace {

[[noreturn]] void refuse() {
  throw DeviceError(
      "this build has no GPU code; build again where the CUDA toolkit or ROCm is installed");
}

}  // namespace

int gpu_count() { return 0; }
void select_gpu(int /*index*/) { refuse(); }
DeviceFacts gpu_facts() { refuse(); }
std::unique_ptr<Device> open_gpu() { refuse(); }

}  // namespace fmha
