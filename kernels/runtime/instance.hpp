// What dispatch knows of a compiled kernel. Every instance includes this, so it stays clear of the
// standard library's larger headers.
#pragma once

#include "fmha/backend.h"
#include "runtime/kernel.hpp"

// A compiler that is called at run time makes no host code, so there an instance is only a constant
// to read its Demands from. In dispatch/deferred.cu.in it has no device code.
#if defined(FMHA_AT_RUN_TIME)
#define FMHA_INSTANCE constexpr Instance
#define FMHA_FAMILY(family) nullptr
#define FMHA_ENTRY(kernel) nullptr
#elif defined(FMHA_DEFERRED)
#define FMHA_INSTANCE constexpr Instance
#define FMHA_FAMILY(family) (family)
#define FMHA_ENTRY(kernel) #kernel
#else
#define FMHA_INSTANCE extern const Instance
#define FMHA_FAMILY(family) (family)
#define FMHA_ENTRY(kernel) reinterpret_cast<const void*>(kernel)
#endif

namespace fmha::kernels {

struct Family;

struct Description {
  const char* name;
  const char* architectures;  // that it was compiled for, with spaces between
  const char* never_run_on;   // those of them whose hardware it has not met
  fmha_type type;
  int head_dim;  // smaller ones are padded
  int value_dim;
  int rows;
  int keys;
  double speed;  // of its main loop, to compare the instances of a tier and head dim by
};

struct Instance : Description {
  const Family* family;
  uint32_t features;  // of fmha_feature
  Kernel main;
  Kernel before = {};  // other launches of the same call, where the family has them
  Kernel after = {};
  int partial_bytes = 0;  // of workspace, for each split of a tile that several blocks share
  struct Rings {
    int query_slots, key_slots, runs;
  } rings = {};  // of a sliding kernel, whose plan must fit them

  // Of one that is compiled at first use. Until then each kernel's `function` is its name.
  const char* source = nullptr;
};

}  // namespace fmha::kernels
