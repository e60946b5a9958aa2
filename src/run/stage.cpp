#include "run/stage.hpp"

#include <fmt/core.h>

#include <string_view>

namespace fmha {

fmha_buffers buffers_of(const std::map<Role, GuardedBuffer>& tensors,
                        const GuardedBuffer& workspace) {
  const auto address = [&](Role role) -> void* {
    return tensors.contains(role) ? tensors.at(role).contents().data() : nullptr;
  };
  return {.struct_size = sizeof(fmha_buffers),
          .q = address(Role::kQ),
          .k = address(Role::kK),
          .v = address(Role::kV),
          .o = address(Role::kO),
          .lse = static_cast<float*>(address(Role::kLse)),
          .d_o = address(Role::kDo),
          .dq = address(Role::kDq),
          .dk = address(Role::kDk),
          .dv = address(Role::kDv),
          .workspace = workspace.contents().data(),
          .bias = address(Role::kBias),
          .dbias = address(Role::kDbias),
          .alibi_slopes = static_cast<float*>(address(Role::kSlopes)),
          .drop_state = static_cast<std::uint64_t*>(address(Role::kDropState))};
}

Stage::Stage(Device& device, Operands& operands, const Problem& problem, std::size_t guard_bytes)
    : device_(device),
      operands_(operands),
      direction_(problem.direction),
      inputs_(inputs_of(problem)),
      outputs_(outputs_of(problem)),
      guard_bytes_(guard_bytes) {
  for (const Role role : roles_of(problem)) {
    tensors_.try_emplace(role, device, operands[role].shape().bytes(), guard_bytes);
  }
  reset();
}

fmha_buffers Stage::buffers(std::uint64_t workspace_bytes) {
  workspaces_.try_emplace(workspace_bytes, device_, workspace_bytes, guard_bytes_);
  return buffers_of(tensors_, workspaces_.at(workspace_bytes));
}

void Stage::poison(std::uint64_t workspace_bytes) {
  for (const Role role : outputs_) tensors_.at(role).poison_contents();
  workspaces_.at(workspace_bytes).poison_contents();
}

void Stage::negate_input() {
  device_.flip_signs(region(direction_ == Direction::kForward ? Role::kV : Role::kDo));
}

std::vector<std::uint64_t> Stage::output_fingerprints() {
  std::vector<std::uint64_t> prints;
  for (const Role role : outputs_) prints.push_back(device_.fingerprint(region(role)));
  return prints;
}

std::map<Role, std::uint64_t> Stage::output_digests() {
  std::map<Role, std::uint64_t> digests;
  for (const Role role : outputs_) {
    const Padding padding = padding_of(operands_.problem(), role);
    if (padding.none()) {
      digests[role] = device_.fingerprint(region(role));
      continue;
    }
    const Tensor& tensor = fetch(role);
    padding.poison(operands_[role]);
    digests[role] = std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(tensor.data()), tensor.shape().bytes()});
  }
  return digests;
}

const Tensor& Stage::fetch(Role role) {
  device_.download(operands_[role].data(), region(role));
  return operands_[role];
}

std::optional<std::string> Stage::damage() {
  for (const auto& [role, buffer] : tensors_) {
    if (const auto where = buffer.breach()) {
      return fmt::format("the backend wrote outside {}, {}", name_of(role), *where);
    }
  }
  for (const auto& [bytes, buffer] : workspaces_) {
    if (const auto where = buffer.breach()) {
      return fmt::format("the backend wrote outside its workspace of {} bytes, {}", bytes, *where);
    }
  }
  for (const auto& [role, print] : input_fingerprints_) {
    if (device_.fingerprint(region(role)) != print) {
      return fmt::format("the backend changed its input {}", name_of(role));
    }
  }
  return std::nullopt;
}

void Stage::reset() {
  for (auto& [role, buffer] : tensors_) buffer.poison_all();
  for (auto& [bytes, buffer] : workspaces_) buffer.poison_all();
  for (const Role role : inputs_) {
    device_.upload(region(role), operands_[role].data());
    input_fingerprints_[role] = device_.fingerprint(region(role));
  }
}

}  // namespace fmha
