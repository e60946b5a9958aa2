#include "selftest/launch_buffers.hpp"

#include <algorithm>
#include <cmath>

namespace fmha::selftest {

void LaunchBuffers::run() const { launch_.run_honestly(); }

void LaunchBuffers::run_with(Role role, const Tensor& values) const {
  const Tensor own = get(role);
  put(role, values);
  run();
  put(role, own);
}

Region LaunchBuffers::region(Role role) const {
  const fmha_buffers& b = launch_.buffers;
  const std::map<Role, const void*> addresses = {{Role::kQ, b.q},
                                                 {Role::kK, b.k},
                                                 {Role::kV, b.v},
                                                 {Role::kO, b.o},
                                                 {Role::kLse, b.lse},
                                                 {Role::kDo, b.d_o},
                                                 {Role::kDq, b.dq},
                                                 {Role::kDk, b.dk},
                                                 {Role::kDv, b.dv},
                                                 {Role::kBias, b.bias},
                                                 {Role::kSlopes, b.alibi_slopes},
                                                 {Role::kScales, b.scales},
                                                 {Role::kBlockTable, b.block_table},
                                                 {Role::kKNew, b.k_new},
                                                 {Role::kVNew, b.v_new},
                                                 {Role::kRotaryCos, b.rotary_cos},
                                                 {Role::kRotarySin, b.rotary_sin},
                                                 {Role::kSeqlensQ, b.seqlens_q},
                                                 {Role::kSeqlensK, b.seqlens_k},
                                                 {Role::kSeqlensNew, b.seqlens_new},
                                                 {Role::kSinks, b.sinks},
                                                 {Role::kDsinks, b.dsinks},
                                                 {Role::kMask, b.mask},
                                                 {Role::kIndices, b.indices}};
  return {static_cast<std::byte*>(const_cast<void*>(addresses.at(role))),
          shape_of(problem, role).bytes()};
}

Tensor LaunchBuffers::get(Role role) const {
  Tensor values(shape_of(problem, role));
  device_.wait_for_all_streams();
  device_.download(values.data(), region(role));
  return values;
}

void LaunchBuffers::put(Role role, const Tensor& values) const {
  write(region(role), values.data());
}

std::vector<std::byte> LaunchBuffers::read(Region from) const {
  std::vector<std::byte> bytes(from.size());
  device_.wait_for_all_streams();
  device_.download(bytes.data(), from);
  return bytes;
}

void LaunchBuffers::write(Region to, const void* from) const {
  device_.wait_for_all_streams();
  device_.upload(to, static_cast<const std::byte*>(from));
  device_.wait();
}

Tensor changed(const Tensor& tensor,
               const std::function<void(std::int64_t row, std::span<float> values)>& change) {
  Tensor copy(tensor.shape());
  for_each_row(tensor.shape(), [&](std::int64_t row, std::span<float> values) {
    tensor.read_rows(row, values);
    change(row, values);
    copy.write_rows(row, values);
  });
  return copy;
}

Tensor reordered(const Tensor& tensor, const std::function<std::int64_t(std::int64_t)>& source) {
  return changed(tensor, [&](std::int64_t row, std::span<float> values) {
    tensor.read_rows(source(row), values);
  });
}

Tensor scaled(const Tensor& tensor, double factor) {
  return changed(tensor, [&](std::int64_t, std::span<float> values) {
    for (float& value : values) value *= static_cast<float>(factor);
  });
}

Tensor without_nans(const Tensor& tensor) {
  return changed(tensor, [](std::int64_t, std::span<float> values) {
    std::ranges::replace_if(
        values, [](float value) { return std::isnan(value); }, 0.0F);
  });
}

}  // namespace fmha::selftest
