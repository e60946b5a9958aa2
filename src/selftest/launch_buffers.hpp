#pragma once

#include <functional>
#include <map>

#include "device/device.hpp"
#include "operands/roles.hpp"
#include "selftest/tampered.hpp"

namespace fmha::selftest {

// One launch's buffers, reached from the host wherever they lie. Each call waits for the device.
// 8-bit tensors come and go as codes, with a scale of 1.
class LaunchBuffers {
 public:
  using Memory = std::map<Role, Tensor>;

  // `scratch` is a part of the workspace that the honest backend does not use.
  LaunchBuffers(Device& device, const Problem& problem, const Launch& launch, Region scratch,
                Memory& memory)
      : problem(problem),
        number(launch.number),
        scratch(scratch),
        memory(memory),
        device_(device),
        launch_(launch) {}

  void run() const;

  // Runs on other values of an input, and puts the true ones back.
  void run_with(Role role, const Tensor& values) const;

  Region region(Role role) const;
  Tensor get(Role role) const;
  void put(Role role, const Tensor& values) const;
  std::vector<std::byte> read(Region from) const;
  void write(Region to, const void* from) const;

  const Problem& problem;
  int number;  // of the launch, from 0
  Region scratch;
  Memory& memory;  // lasts from one launch to the next

 private:
  Device& device_;
  const Launch& launch_;
};

// A copy with each row changed by `change`, which is given the row's number.
Tensor changed(const Tensor& tensor,
               const std::function<void(std::int64_t row, std::span<float> values)>& change);

// A copy whose row i is row source(i) of the tensor.
Tensor reordered(const Tensor& tensor, const std::function<std::int64_t(std::int64_t)>& source);

Tensor scaled(const Tensor& tensor, double factor);

// A copy with zeros in the place of NaNs, and so of padding.
Tensor without_nans(const Tensor& tensor);

}  // namespace fmha::selftest
