// The GPU twin's entry points in a build with no GPU code.
#include <stdexcept>

#include "reference/reference.hpp"

namespace fmha::reference {
namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error(
      "this build has no GPU reference; use -v=1, or build with FMHA_CUDA=ON or FMHA_HIP=ON");
}

}  // namespace

Forward gpu_forward(const Attention& /*attention*/) { refuse(); }

Backward gpu_backward(const Attention& /*attention*/, const Forward& /*forward*/) { refuse(); }

}  // namespace fmha::reference
