// What dispatch knows of a compiled kernel. Every instance includes this, so it stays clear of the
// standard library's larger headers.
#pragma once

#include "fmha/backend.h"
#include "runtime/kernel.hpp"

namespace fmha::kernels {

struct Family;

struct Description {
  const char* name;
  const char* architectures;  // that it was compiled for, with spaces between
  const char* never_run_on;   // those of them whose hardware it has not met
  fmha_type type;
  int head_dim;  // smaller ones are padded
  int rows;
  int keys;
  double speed;  // in its main loop, relative to the other instances of its family and head dim
};

struct Instance : Description {
  const Family* family;
  uint32_t features;  // of fmha_feature
  Kernel main;
  Kernel before = {};  // these three for backward only
  Kernel after = {};
  Kernel gather = {};
};

}  // namespace fmha::kernels
