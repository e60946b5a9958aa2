#pragma once

#include <cstdint>
#include <string>

#include "fmha/boundary.hpp"

namespace fmha::kernels {

using backends::Unsupported;

// One kernel made ready for one problem.
class Plan {
 public:
  virtual ~Plan() = default;
  virtual uint64_t workspace_bytes() const { return 0; }
  virtual void run(const fmha_buffers& buffers, void* stream) = 0;
  virtual std::string report() const { return ""; }
};

}  // namespace fmha::kernels
