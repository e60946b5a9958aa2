#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tensors/tensor.hpp"

namespace fmha {

struct Archive {
  struct Entry {
    std::string name;
    const Tensor* tensor;
    bool one_per_row = false;  // written as b, h, s
  };

  std::vector<Entry> tensors;  // written as b, h, s, d whatever their layout
  std::map<std::string, std::vector<std::int32_t>> lists;
  std::map<std::string, std::string> metadata;
};

// The bytes of a safetensors file.
std::string to_safetensors(const Archive& archive);

}  // namespace fmha
