#pragma once

#include <string>

#include "fuzz/case.hpp"
#include "fuzz/cost.hpp"

namespace fmha::fuzzing {

// A recipe being drawn. The pinned flags are in it first, and the first value of a flag stays.
struct Draft {
  Recipe recipe;
  Problem pinned;           // what the pinned flags make by themselves
  fmha_kernel_info kernel;  // that the case is made for
  Traits traits;            // that it is to have
  std::optional<Trait> focus;

  bool has(const char* flag) const { return recipe.contains(flag); }
  bool uses(Trait trait) const { return traits.contains(trait); }
  Tile tile() const { return {kernel.tile_rows, kernel.tile_keys}; }

  void put(const char* flag, const std::string& text) { recipe.try_emplace(flag, text); }
  void put(const char* flag, std::int64_t number) { put(flag, std::to_string(number)); }
};

}  // namespace fmha::fuzzing
