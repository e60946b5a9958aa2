// Moves rows between the caller's 16-bit tensors and fp32 tiles.
#pragma once

#include <cstdint>

#include "backends/cpu/band.hpp"
#include "backends/cpu/tile.hpp"
#include "fmha/backend.h"

namespace fmha::cpu {

struct Head {
  std::int64_t batch;
  std::int64_t index;
};

struct Format {
  fmha_type type;
  fmha_strides strides;
  std::int64_t columns;  // a multiple of kGroup
};

struct Source {
  const void* data;
  Format format;

  // Row `rows.begin + i` becomes row i of `to`, times `factor`.
  void read(Head head, Range rows, View to, float factor = 1) const;
};

struct Sink {
  void* data;
  Format format;

  // The reverse, rounding to nearest even after the multiplication.
  void write(Head head, Range rows, View from, float factor = 1) const;
};

}  // namespace fmha::cpu
