// Lists of kernel specs as JSON. Everything here throws UsageError.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "compile/spec.hpp"

namespace fmha {

inline constexpr std::size_t kMostSpecs = 4096;

// The product of an object's lists.
std::vector<compile::Spec> expand_spec(const nlohmann::json& object);

// A built-in list by its name, or else a file. Each spec is there once.
std::vector<compile::Spec> load_specs(const std::string& name_or_path);

}  // namespace fmha
