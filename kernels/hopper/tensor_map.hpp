#pragma once

#include <cuda.h>

#include <string>
#include <utility>
#include <vector>

#include "runtime/shapes.hpp"

namespace fmha::kernels::hopper {

// Keeps a plan's tensor maps up to date, and builds one only when its buffer has changed.
class MapCache {
 public:
  // Makes `map` copy `box_rows` by one panel, swizzled as a SharedTile. A map stays at its address,
  // and keeps its shape and box.
  void update(CUtensorMap& map, const void* data, const TensorShape& shape, int box_rows);

  std::string report() const;

 private:
  std::vector<std::pair<const CUtensorMap*, const void*>> built_for_;
  uint64_t hits_ = 0;
  uint64_t misses_ = 0;
};

}  // namespace fmha::kernels::hopper
