#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "fmha/backend.h"

namespace fmha::kernels {

// Says why a kernel does not take a problem.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One kernel made ready for one problem.
class Plan {
 public:
  virtual ~Plan() = default;
  virtual uint64_t workspace_bytes() const { return 0; }
  virtual void run(const fmha_buffers& buffers, void* stream) = 0;
  virtual std::string report() const { return ""; }
};

}  // namespace fmha::kernels
