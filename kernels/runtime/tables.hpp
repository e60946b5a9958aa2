#pragma once

#include <memory>
#include <vector>

#include "runtime/machine.hpp"

namespace fmha::kernels {

// What a plan keeps in the GPU's memory.
class Tables {
 public:
  // Null for an empty table.
  template <class Value>
  Value* upload(const Machine& machine, const std::vector<Value>& table) {
    if (table.empty()) return nullptr;
    kept_.push_back(machine.upload(table.data(), table.size() * sizeof(Value)));
    return static_cast<Value*>(kept_.back().get());
  }

 private:
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace fmha::kernels
