#pragma once

#include <map>
#include <vector>

#include "fmha/backend.h"
#include "operands/operands.hpp"
#include "tensors/guarded_buffer.hpp"

namespace fmha {

// A problem's tensors in a device's memory, laid out as -qkv_packed and -align ask. At first they
// hold poison.
class DeviceTensors {
 public:
  DeviceTensors(Device& device, const Problem& problem, std::size_t guard_bytes = kGuardBytes);

  // By the first tensor of each.
  std::map<Role, GuardedBuffer>& buffers() { return buffers_; }
  const std::map<Role, GuardedBuffer>& buffers() const { return buffers_; }

  // Those of `roles` by which a buffer is known.
  std::vector<Role> buffers_of(std::vector<Role> roles) const;

  Region buffer_of(Role role) const;       // all of it, with any tensors beside this one
  PitchedRegion view_of(Role role) const;  // the tensor alone

  // Tensors that the problem lacks get null.
  fmha_buffers addresses(const GuardedBuffer& workspace) const;

  // Copies all the tensors of that role's buffer there, and returns the buffer's fingerprint.
  std::uint64_t upload(Role role, const Operands& operands);
  void download(Role role, Tensor& to) const;

 private:
  Device& device_;
  Problem problem_;
  std::map<Role, BufferView> views_;
  std::map<Role, GuardedBuffer> buffers_;
};

}  // namespace fmha
