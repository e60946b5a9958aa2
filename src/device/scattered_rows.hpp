#pragma once

#include <cstddef>
#include <cstdint>

#include "device/hash.hpp"

namespace fmha {

// Rows that lie anywhere in a tensor. Distances are in bytes.
struct ScatteredRows {
  std::byte* tensor;
  const std::int64_t* starts;  // in the same memory as the tensor
  std::size_t columns, column_stride, element_bytes;

  // Counted as if the rows followed each other without gaps.
  FMHA_ANYWHERE std::byte& byte_at(std::size_t index) const {
    const std::size_t element = index / element_bytes;
    const std::size_t within = element % columns * column_stride + index % element_bytes;
    return tensor[starts[element / columns] + within];
  }
};

}  // namespace fmha
