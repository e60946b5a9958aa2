#pragma once

#include <string>

#include "fmha/boundary.hpp"

namespace fmha::kernels {

using backends::Unsupported;

struct Buffers : fmha_buffers {
  const int32_t* batches = nullptr;  // of sequences that the caller listed on the host
  bool follows_mover = false;        // which lets the next kernel start once the lengths are final
};

// One kernel made ready for one problem. It owns no device memory, and a run changes nothing in it.
class Plan {
 public:
  virtual ~Plan() = default;
  virtual void run(const Buffers& buffers, void* stream) const = 0;
  virtual std::string report() const { return ""; }
};

}  // namespace fmha::kernels
