// The one function of the library that the Python package fmha_bench.ops loads.
#include "backends/registry.hpp"

// A built-in backend by its name in `-backend=`, or null.
extern "C" const fmha_backend* fmha_find_backend(const char* name) {
  return fmha::find_backend(name, fmha::built_in_backends());
}
