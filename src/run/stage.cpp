#include "run/stage.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "device/fingerprint.hpp"
#include "tensors/cache_map.hpp"

namespace fmha {
namespace {

// LSE does not depend on V, and keeps its value where Q and all the keys change their signs.
std::vector<Role> negated_of(const Problem& p) {
  if (p.direction == Direction::kBackward) return {Role::kDo};
  if (p.s_knew == 0) return {Role::kQ, Role::kV};
  const std::int64_t most_keys = p.seqlens_k.empty() ? p.s_k : std::ranges::max(p.seqlens_k);
  if (p.s_knew == most_keys) return {Role::kKNew, Role::kVNew};
  return {Role::kQ, Role::kV, Role::kKNew, Role::kVNew};
}

}  // namespace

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
          .drop_state = static_cast<std::uint64_t*>(address(Role::kDropState)),
          .scales = static_cast<float*>(address(Role::kScales)),
          .block_table = static_cast<std::int32_t*>(address(Role::kBlockTable)),
          .cache_index = static_cast<std::int32_t*>(address(Role::kCacheIndex)),
          .k_new = address(Role::kKNew),
          .v_new = address(Role::kVNew),
          .rotary_cos = address(Role::kRotaryCos),
          .rotary_sin = address(Role::kRotarySin)};
}

Stage::Stage(Device& device, Operands& operands, const Problem& problem, std::size_t guard_bytes)
    : device_(device),
      operands_(operands),
      inputs_(inputs_of(problem)),
      outputs_(outputs_of(problem)),
      negated_(negated_of(problem)),
      guard_bytes_(guard_bytes),
      band_fingerprint_(host_fingerprint(std::vector(guard_bytes, kPoison))) {
  for (const Role role : roles_of(problem)) {
    tensors_.try_emplace(role, device, operands[role].shape().bytes(), guard_bytes);
  }
  for (const Role role : appended_of(problem)) {
    const Role cache = role == Role::kKCache ? Role::kK : Role::kV;
    appended_.try_emplace(role, device, region(cache), operands[cache], appended_rows(problem));
  }
  load_inputs();
}

GuardedBuffer& Stage::workspace(std::uint64_t bytes) {
  return workspaces_.try_emplace(bytes, device_, bytes, guard_bytes_).first->second;
}

fmha_buffers Stage::buffers(std::uint64_t workspace_bytes) {
  return buffers_of(tensors_, workspace(workspace_bytes));
}

void Stage::poison(std::uint64_t workspace_bytes) {
  for (const Role role : outputs_) tensors_.at(role).poison_contents();
  for (auto& [role, rows] : appended_) rows.take();
  workspace(workspace_bytes).poison_contents();
}

void Stage::negate_inputs() {
  for (const Role role : negated_) {
    device_.flip_signs(region(role), size_of(operands_[role].shape().element));
  }
}

std::vector<Region> Stage::output_regions() const {
  std::vector<Region> regions;
  for (const Role role : outputs_) regions.push_back(region(role));
  return regions;
}

Stage::Fingerprints Stage::output_fingerprints() { return device_.fingerprints(output_regions()); }

std::map<Role, std::uint64_t> Stage::output_digests() {
  const Fingerprints prints = output_fingerprints();
  std::map<Role, std::uint64_t> digests;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const Role role = outputs_[i];
    const Padding padding = padding_of(operands_.problem(), role);
    if (padding.none()) {
      digests[role] = prints[i];
      continue;
    }
    const Tensor& tensor = fetch(role);
    padding.poison(operands_[role]);
    digests[role] = host_fingerprint({tensor.data(), tensor.shape().bytes()});
  }
  return digests;
}

const Tensor& Stage::fetch(Role role) {
  device_.download(operands_[role].data(),
                   appended_.contains(role) ? appended_.at(role).taken() : region(role));
  return operands_[role];
}

Tensor Stage::over_zeros(Role output, const std::function<void()>& launch) {
  Tensor found(operands_[output].shape());
  device_.fill(region(output), std::byte{0});
  launch();
  device_.download(found.data(), region(output));
  device_.upload(region(output), operands_[output].data());
  return found;
}

std::vector<Region> Stage::guard_bands() const {
  std::vector<Region> bands;
  const auto add = [&](Region contents) {
    bands.emplace_back(contents.data() - guard_bytes_, guard_bytes_);
    bands.emplace_back(contents.data() + contents.size(), guard_bytes_);
  };
  for (const auto& [role, buffer] : tensors_) add(buffer.contents());
  for (const auto& [bytes, buffer] : workspaces_) add(buffer.contents());
  return bands;
}

Stage::Inspection Stage::inspect() {
  for (auto& [role, rows] : appended_) rows.take();
  device_.wait_for_all_streams();
  std::vector<Region> regions = output_regions();
  for (const Role role : inputs_) regions.push_back(region(role));
  std::ranges::copy(guard_bands(), std::back_inserter(regions));
  const Fingerprints prints = device_.fingerprints(regions);
  const auto inputs = prints.begin() + std::ssize(outputs_);
  const auto bands = inputs + std::ssize(inputs_);

  Inspection found{{prints.begin(), inputs}, std::nullopt};
  if (std::count(bands, prints.end(), band_fingerprint_) != prints.end() - bands) {
    found.damage = breach();
  } else if (const auto changed = std::mismatch(inputs, bands, input_fingerprints_.begin()).first;
             changed != bands) {
    found.damage = complaint_of_change(inputs_[changed - inputs]);
  }
  return found;
}

std::string Stage::complaint_of_change(Role input) const {
  const bool grows = !appended_.empty() && (input == Role::kK || input == Role::kV);
  return fmt::format("the backend changed its input {}{}", name_of(input),
                     grows ? " outside the rows that it appends, or outside its stream" : "");
}

std::string Stage::breach() const {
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
  throw DeviceError("a guard band is intact, but the device's hash of it differs from the host's");
}

void Stage::reset() {
  for (auto& [role, buffer] : tensors_) buffer.poison_all();
  for (auto& [bytes, buffer] : workspaces_) buffer.poison_all();
  load_inputs();
}

void Stage::load_inputs() {
  input_fingerprints_.clear();
  for (const Role role : inputs_) {
    device_.upload(region(role), operands_[role].data());
    input_fingerprints_.push_back(host_fingerprint({operands_[role].data(), region(role).size()}));
  }
}

}  // namespace fmha
