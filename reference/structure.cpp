#include "reference/structure.hpp"

#include <algorithm>
#include <numeric>

namespace fmha::reference {
namespace {

using Row = std::vector<double>;

// Stops at the first row for which `holds` is false.
template <class Predicate>
bool all_rows(const Tensor& x, Predicate holds) {
  Row row(x.columns);
  for (Index n = 0; n < x.row_count(); ++n) {
    if (!x.uses(n)) continue;
    x.read_row(n, {0, x.columns}, row.data());
    if (!holds(row)) return false;
  }
  return true;
}

double dot(const Row& a, const Row& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

bool holds_integers(const Tensor& x, double tolerance) {
  return all_rows(x, [&](const Row& row) {
    return std::ranges::all_of(row, [&](double code) {
      const double value = code * x.scale;
      return value == std::rint(value) ||
             std::abs(value - std::rint(value)) <= tolerance * std::abs(std::rint(value));
    });
  });
}

bool spans_a_plane(const Tensor& x, bool has_8_bits) {
  // The share of a row's energy that makes a direction, and a third one. Rounding leaves far less,
  // but the smaller an axis is, the more its rounding tilts the plane.
  const double least_axis = has_8_bits ? 0.3 : 0.01;
  const double least_third = has_8_bits ? 0.1 : 0.01;

  if (x.columns < kLeastForPlane) return false;
  std::vector<Row> axes;
  Index rows = 0;
  const bool within = all_rows(x, [&](Row& row) {
    ++rows;
    const double energy = dot(row, row);
    for (const Row& axis : axes) {
      const double along = dot(row, axis) / dot(axis, axis);
      for (Index c = 0; c < x.columns; ++c) row[c] -= along * axis[c];
    }
    const double least = axes.size() < 2 ? least_axis : least_third;
    if (!(dot(row, row) <= least * energy)) axes.push_back(row);
    return axes.size() <= 2;
  });
  return within && axes.size() == 2 && rows >= kLeastForPlane;
}

}  // namespace fmha::reference
