#include "operands/device_tensors.hpp"

#include <algorithm>

#include "device/fingerprint.hpp"

namespace fmha {
namespace {

// Calls copy(place in the buffer, place in the tensor) for each `view.width` bytes.
void for_each_piece(const BufferView& view, auto copy) {
  for (std::size_t n = 0; n * view.pitch < view.buffer_bytes; ++n) {
    copy(n * view.pitch + view.offset, n * view.width);
  }
}

}  // namespace

DeviceTensors::DeviceTensors(Device& device, const Problem& problem, std::size_t guard_bytes)
    : device_(device), problem_(problem) {
  for (const Role role : roles_of(problem)) {
    const BufferView& view = views_[role] = fmha::view_of(problem, role);
    buffers_.try_emplace(view.buffer, device, view.buffer_bytes, guard_bytes, problem.align);
  }
}

std::vector<Role> DeviceTensors::buffers_of(std::vector<Role> roles) const {
  std::erase_if(roles, [&](Role role) { return !buffers_.contains(role); });
  return roles;
}

Region DeviceTensors::buffer_of(Role role) const {
  return buffers_.at(views_.at(role).buffer).contents();
}

PitchedRegion DeviceTensors::view_of(Role role) const {
  const BufferView& view = views_.at(role);
  return {buffer_of(role).subspan(std::min(view.offset, view.buffer_bytes)), view.width,
          view.pitch};
}

fmha_buffers DeviceTensors::addresses(const GuardedBuffer& workspace) const {
  const auto address = [&](Role role) -> void* {
    return views_.contains(role) ? view_of(role).region.data() : nullptr;
  };
  const auto integers = [&](Role role) { return static_cast<std::int32_t*>(address(role)); };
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
          .block_table = integers(Role::kBlockTable),
          .cache_index = integers(Role::kCacheIndex),
          .k_new = address(Role::kKNew),
          .v_new = address(Role::kVNew),
          .rotary_cos = address(Role::kRotaryCos),
          .rotary_sin = address(Role::kRotarySin),
          .cu_seqlens_q = integers(Role::kCuSeqlensQ),
          .cu_seqlens_k = integers(Role::kCuSeqlensK),
          .seqlens_q = integers(Role::kSeqlensQ),
          .seqlens_k = integers(Role::kSeqlensK),
          .same_lengths = 0,
          .q_scales = static_cast<float*>(address(Role::kQScales)),
          .k_scales = static_cast<float*>(address(Role::kKScales)),
          .v_scales = static_cast<float*>(address(Role::kVScales)),
          .cu_seqlens_new = integers(Role::kCuSeqlensNew),
          .seqlens_new = integers(Role::kSeqlensNew),
          .sinks = static_cast<float*>(address(Role::kSinks)),
          .dsinks = static_cast<float*>(address(Role::kDsinks)),
          .mask = static_cast<std::uint8_t*>(address(Role::kMask)),
          .mask_form = nullptr,
          .indices = integers(Role::kIndices)};
}

std::uint64_t DeviceTensors::upload(Role role, const Operands& operands) {
  const Region buffer = buffer_of(role);
  if (views_.at(role).is_whole()) {
    device_.upload(buffer, operands[role].data());
    return host_fingerprint({operands[role].data(), buffer.size()});
  }
  const HostMemory packed = allocate_host(buffer.size());
  for (const Role one : packed_with(problem_, role)) {
    const BufferView& view = views_.at(one);
    for_each_piece(view, [&](std::size_t in_buffer, std::size_t in_tensor) {
      std::copy_n(operands[one].data() + in_tensor, view.width, packed.get() + in_buffer);
    });
  }
  device_.upload(buffer, packed.get());
  device_.wait();
  return host_fingerprint({packed.get(), buffer.size()});
}

void DeviceTensors::download(Role role, Tensor& to) const {
  const BufferView& view = views_.at(role);
  if (view.is_whole()) return device_.download(to.data(), buffer_of(role));
  const HostMemory packed = allocate_host(view.buffer_bytes);
  device_.download(packed.get(), buffer_of(role));
  for_each_piece(view, [&](std::size_t in_buffer, std::size_t in_tensor) {
    std::copy_n(packed.get() + in_buffer, view.width, to.data() + in_tensor);
  });
}

}  // namespace fmha
