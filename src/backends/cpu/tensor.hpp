// Moves rows between the caller's tensors and fp32 tiles. 8-bit numbers move as their codes'
// values, with no scale.
#pragma once

#include <cstdint>

#include "backends/cpu/band.hpp"
#include "backends/cpu/tile.hpp"
#include "fmha/backend.h"

namespace fmha::cpu {

// One head of a sequence, whose rows count from `first_row`.
struct Head {
  std::int64_t batch;
  std::int64_t index;
  std::int64_t first_row;
};

struct Format {
  fmha_type type;
  fmha_strides strides;
  std::int64_t columns;
  bool is_latent = false;  // its rows are those of `fp8_latent`, and read as their values
};

// Ties go to even, and 8 bits saturate.
float nearest(fmha_type type, float x);

struct Source {
  const void* data;
  Format format;

  // Element (rows.begin + i, columns.begin + j) becomes to(i, j), times `factor`.
  void read(Head head, Range rows, Range columns, View to, float factor = 1) const;
  void read(Head head, Range rows, View to, float factor = 1) const {
    read(head, rows, {0, format.columns}, to, factor);
  }
};

struct Sink {
  void* data;
  Format format;

  // The reverse, rounding to nearest even after the multiplication.
  void write(Head head, Range rows, Range columns, View from, float factor = 1) const;
  void write(Head head, Range rows, View from, float factor = 1) const {
    write(head, rows, {0, format.columns}, from, factor);
  }

  // For a tensor that is fp32, whatever the format's type says.
  void write_floats(Head head, Range rows, View from, float factor) const;
};

}  // namespace fmha::cpu
