#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sweep/flags.hpp"

namespace fmha {

struct Suite {
  std::string file;  // empty for a built-in suite
  std::string description;
  Flags shared;                         // run flags, and problem flags that a set may replace
  std::vector<Flags> sets = {Flags{}};  // problem flags
};

struct BuiltInSuite {
  std::string_view name;
  std::string_view json;
};

// The files of configs/suites, compiled in.
std::span<const BuiltInSuite> built_in_suites();

// The text of configs/models.json, likewise.
std::string_view models_json();

// Messages call the text `name`. Throws UsageError.
Suite parse_suite(std::string_view text, std::string_view name);

// A built-in suite by its name, or else a file. Throws UsageError.
Suite load_suite(const std::string& name_or_path);

}  // namespace fmha
