#include "backends/cpu/tensor.hpp"

#include <cstring>

#include "backends/cpu/simd.hpp"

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

// Calls move(offset in the tensor, row of the tile, column) for each register of elements.
template <class Move>
void for_each_register(Format format, Head head, Range rows, Move move) {
  const fmha_strides strides = format.strides;
  const std::int64_t origin = head.batch * strides.batch + head.index * strides.head;
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    for (std::int64_t column = 0; column < format.columns; column += kLanes) {
      move(origin + row * strides.row + column * strides.column, row - rows.begin, column);
    }
  }
}

}  // namespace

void Source::read(Head head, Range rows, View to, float factor) const {
  const auto* elements = static_cast<const std::uint16_t*>(data);
  const fmha_type type = format.type;
  const std::int64_t step = format.strides.column;
  for_each_register(format, head, rows, [=](std::int64_t offset, std::int64_t i, std::int64_t j) {
    const Floats values = widen(type, gather<Halves>(elements + offset, step));
    scatter(values * factor, &to(i, j), to.column_step);
  });
}

void Sink::write(Head head, Range rows, View from, float factor) const {
  auto* elements = static_cast<std::uint16_t*>(data);
  const fmha_type type = format.type;
  const std::int64_t step = format.strides.column;
  for_each_register(format, head, rows, [=](std::int64_t offset, std::int64_t i, std::int64_t j) {
    const auto values = gather<Floats>(&from(i, j), from.column_step);
    scatter(narrow(type, values * factor), elements + offset, step);
  });
}

}  // namespace fmha::cpu
