#pragma once

#include <cstdint>
#include <vector>

#include "device/device.hpp"
#include "tensors/tensor.hpp"

namespace fmha {

// The rows of K or of V in a device's memory that forward appends: an output within an input.
class AppendedRows {
 public:
  // `cache` is the device's copy of `layout`, and `rows` are numbered as in that.
  AppendedRows(Device& device, PitchedRegion cache, const Tensor& layout,
               const std::vector<std::int64_t>& rows);

  // Enqueues their move to `taken`. It leaves poison, so the cache is again as it was loaded.
  void take();

  Region taken() const { return taken_.region(); }

 private:
  Allocation starts_, taken_;
  ScatteredRows rows_;
};

}  // namespace fmha
