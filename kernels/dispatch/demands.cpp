#include <cstring>
#include <stdexcept>

#include "dispatch/compiled.hpp"

namespace fmha::kernels {

Demands demands_in(const std::string& binary) {
  Demands demands;
  const size_t at = binary.find(demands.tag);
  if (at == std::string::npos || binary.size() - at < sizeof demands) {
    throw std::runtime_error("the compiler's output is not a kernel's binary");
  }
  std::memcpy(&demands, &binary[at], sizeof demands);
  return demands;
}

}  // namespace fmha::kernels
