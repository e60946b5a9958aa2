#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tensors/padding.hpp"

namespace fmha {

struct Archive {
  // Written as b, h, s, d whatever its layout, in its logical shape. Elements of that shape which
  // do not count are NaN, or 0 in an integer type.
  struct Entry {
    std::string name;
    const Tensor* tensor;
    Padding padding;
    int axes = 4;  // the rest have one element, and are left out
  };

  std::vector<Entry> tensors;
  std::map<std::string, std::vector<std::int32_t>> lists;
  std::map<std::string, float> numbers;  // each a list of one
  std::map<std::string, std::string> metadata;
};

// The bytes of a safetensors file.
std::string to_safetensors(Archive archive);

}  // namespace fmha
