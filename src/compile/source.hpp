#pragma once

#include <string>

#include "compile/spec.hpp"

namespace fmha::compile {

// The translation unit of a spec: the template that the build fills in for its own instances.
std::string source_of(const Spec& spec);

}  // namespace fmha::compile
