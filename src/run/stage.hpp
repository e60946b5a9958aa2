#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "fmha/backend.h"
#include "run/operands.hpp"
#include "tensors/guarded_buffer.hpp"

namespace fmha {

// Roles that are missing get null.
fmha_buffers buffers_of(const std::map<Role, GuardedBuffer>& tensors,
                        const GuardedBuffer& workspace);

// One direction's tensors in a device's memory, which all the backends on that device share.
class Stage {
 public:
  // `problem` is that of the operands, or its forward pass.
  Stage(Device& device, Operands& operands, const Problem& problem, std::size_t guard_bytes);

  Device& device() const { return device_; }

  // Plans that ask for the same size share a workspace.
  fmha_buffers buffers(std::uint64_t workspace_bytes);

  // Enqueues the poisoning of the outputs and of that workspace.
  void poison(std::uint64_t workspace_bytes);

  // Enqueues a change of sign of the input that the outputs are linear in: V, or backward dO.
  void negate_input();

  std::vector<std::uint64_t> output_fingerprints();

  // Hashes of the outputs that leave out their padding, where a backend may write anything.
  std::map<Role, std::uint64_t> output_digests();

  // Brings a tensor back into the operands.
  const Tensor& fetch(Role role);

  // What was written that should not have been, since the last `reset`.
  std::optional<std::string> damage();

  // Loads the inputs and poisons everything else.
  void reset();

 private:
  Region region(Role role) const { return tensors_.at(role).contents(); }

  Device& device_;
  Operands& operands_;
  Direction direction_;
  std::vector<Role> inputs_, outputs_;
  std::size_t guard_bytes_;
  std::map<Role, GuardedBuffer> tensors_;
  std::map<std::uint64_t, GuardedBuffer> workspaces_;
  std::map<Role, std::uint64_t> input_fingerprints_;
};

}  // namespace fmha
