// One kernel to compile at run time. docs/guide/compiling.md lists the keys.
#pragma once

#include <map>
#include <string>

#include "compile/designs.hpp"

namespace fmha::compile {

inline constexpr int kLargestSize = 1024;
inline constexpr std::string_view kNameEnding = "_jit";

using Fields = std::map<std::string, std::string, std::less<>>;  // keys are in lower case

struct Spec {
  const Design* design = nullptr;
  fmha_type type = FMHA_FP16;
  Sizes sizes;  // all that the design takes
  std::string name;

  int operator[](std::string_view key) const { return sizes.find(key)->second; }
};

// Throws BadValue with a whole sentence.
Spec make_spec(Fields fields);

// All but its sizes, as make_spec() takes them.
Fields words_of(const Spec& spec);

// "fp16", "bf16", "e4m3" or "e5m2".
std::string_view type_name(fmha_type type);

// Why its design has no such kernel, or nothing. The compiler may find other reasons.
std::string why_impossible(const Spec& spec);

}  // namespace fmha::compile
