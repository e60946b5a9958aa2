#include "backends/cpu/tensor.hpp"

#include <bit>
#include <cstring>

#include "backends/cpu/codes.hpp"
#include "backends/cpu/simd.hpp"
#include "fmha/boundary.hpp"

namespace fmha::cpu {
namespace {

template <class Vector, class Scalar>
Vector gather(const Scalar* from, std::int64_t step) {
  Vector x;
  if (step == 1) {
    std::memcpy(&x, from, sizeof x);
  } else {
    for (std::int64_t lane = 0; lane < kLanes; ++lane) x[lane] = from[lane * step];
  }
  return x;
}

template <class Vector, class Scalar>
void scatter(Vector x, Scalar* to, std::int64_t step) {
  if (step == 1) {
    std::memcpy(to, &x, sizeof x);
  } else {
    for (std::int64_t lane = 0; lane < kLanes; ++lane) to[lane * step] = x[lane];
  }
}

std::int64_t origin_of(fmha_strides strides, Head head, Range rows, Range columns) {
  return head.batch * strides.batch + head.index * strides.head +
         (head.first_row + rows.begin) * strides.row + columns.begin * strides.column;
}

// Calls move(offset in the tensor, row of the tile, column).
template <class Move>
void for_each_element(fmha_strides strides, Head head, Range rows, Range columns, Move move) {
  const std::int64_t origin = origin_of(strides, head, rows, columns);
  for (std::int64_t i = 0; i < rows.size(); ++i) {
    for (std::int64_t j = 0; j < columns.size(); ++j) {
      move(origin + i * strides.row + j * strides.column, i, j);
    }
  }
}

// Calls move(offset in the tensor, row of the tile, column, on) for each register of elements.
// `on` multiplies the steps between lanes. It is 0 for each element past the last whole register,
// which thus fills a register by itself.
template <class Move>
void for_each_register(fmha_strides strides, Head head, Range rows, Range columns, Move move) {
  const std::int64_t origin = origin_of(strides, head, rows, columns);
  const std::int64_t whole = columns.size() / kLanes * kLanes;
  for (std::int64_t i = 0; i < rows.size(); ++i) {
    const std::int64_t row = origin + i * strides.row;
    for (std::int64_t j = 0; j < whole; j += kLanes) move(row + j * strides.column, i, j, 1);
    for (std::int64_t j = whole; j < columns.size(); ++j) move(row + j * strides.column, i, j, 0);
  }
}

float latent_value(const std::uint8_t* row, std::int64_t column) {
  if (column >= FMHA_LATENT_CODES) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, row + FMHA_LATENT_ROPE_OFFSET + (column - FMHA_LATENT_CODES) * sizeof bits,
                sizeof bits);
    return std::bit_cast<float>(std::uint32_t{bits} << 16);
  }
  float scale = 0;
  std::memcpy(&scale,
              row + FMHA_LATENT_SCALES_OFFSET + column / FMHA_LATENT_CODES_PER_SCALE * sizeof scale,
              sizeof scale);
  return values_of_codes(FMHA_E4M3)[row[column]] * scale;
}

}  // namespace

float nearest(fmha_type type, float x) {
  return backends::is_fp8(type) ? values_of_codes(type)[nearest_code(type, x)]
                                : round_to(type, splat(x))[0];
}

void Source::read(Head head, Range rows, Range columns, View to, float factor) const {
  if (format.is_latent) {
    fmha_strides of_rows = format.strides;
    of_rows.column = 0;
    return for_each_element(
        of_rows, head, rows, columns, [&](std::int64_t offset, std::int64_t i, std::int64_t j) {
          to(i, j) =
              latent_value(static_cast<const std::uint8_t*>(data) + offset, columns.begin + j) *
              factor;
        });
  }
  if (backends::is_fp8(format.type)) {
    const auto* codes = static_cast<const std::uint8_t*>(data);
    const float* values = values_of_codes(format.type).data();
    return for_each_element(format.strides, head, rows, columns,
                            [=](std::int64_t offset, std::int64_t i, std::int64_t j) {
                              to(i, j) = values[codes[offset]] * factor;
                            });
  }
  const auto* elements = static_cast<const std::uint16_t*>(data);
  const fmha_type type = format.type;
  const std::int64_t step = format.strides.column;
  const auto move = [=](std::int64_t offset, std::int64_t i, std::int64_t j, std::int64_t on) {
    const Floats values = widen(type, gather<Halves>(elements + offset, step * on));
    scatter(values * factor, &to(i, j), to.column_step * on);
  };
  for_each_register(format.strides, head, rows, columns, move);
}

void Sink::write_floats(Head head, Range rows, View from, float factor) const {
  for_each_element(format.strides, head, rows, {0, format.columns},
                   [&](std::int64_t offset, std::int64_t i, std::int64_t j) {
                     static_cast<float*>(data)[offset] = from(i, j) * factor;
                   });
}

void Sink::write(Head head, Range rows, Range columns, View from, float factor) const {
  if (backends::is_fp8(format.type)) {
    auto* codes = static_cast<std::uint8_t*>(data);
    return for_each_element(format.strides, head, rows, columns,
                            [&](std::int64_t offset, std::int64_t i, std::int64_t j) {
                              codes[offset] = nearest_code(format.type, from(i, j) * factor);
                            });
  }
  auto* elements = static_cast<std::uint16_t*>(data);
  const fmha_type type = format.type;
  const std::int64_t step = format.strides.column;
  const auto move = [=](std::int64_t offset, std::int64_t i, std::int64_t j, std::int64_t on) {
    const auto values = gather<Floats>(&from(i, j), from.column_step * on);
    scatter(narrow(type, values * factor), elements + offset, step * on);
  };
  for_each_register(format.strides, head, rows, columns, move);
}

}  // namespace fmha::cpu
