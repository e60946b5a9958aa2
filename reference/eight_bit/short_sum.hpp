// The error of a dot product on tensor cores that add 8-bit products as Hopper's do: 32 of them and
// the accumulator are aligned to their largest exponent, and each is truncated to 13 fraction bits.
#pragma once

#include "reference/envelope.hpp"

namespace fmha::reference {

inline constexpr double kShortRounding = 0x1p-13;  // eps

// How a row's size is spread over its columns.
struct Profile {
  float length = 0;
  float peak = 0;     // the fourth root of the sum of fourth powers
  float rest = 0;     // the length that is left beside the peak
  float typical = 0;  // the geometric mean of the magnitudes that are not 0
};

// Of a query's Q and dO, or of a key's K and V.
struct RowProfiles {
  Profile score, value;
};

FMHA_ANYWHERE double short_sum_error(double dot, double columns, const Profile& a,
                                     const Profile& b) {
  const double size = fabs(dot);
  const double lengths = static_cast<double>(a.length) * b.length;
  if (!(lengths > 0)) return 0;
  const double root = sqrt(columns);
  // The peaks bound the largest product. A sum that ends small may still have strayed on its way.
  const double reach = at_least(size, 1.25 * lengths / root) + static_cast<double>(a.peak) * b.peak;
  // Products have few bits, so only those far below the sum lose any.
  const double touched = reach / (reach + 768.0 * a.typical * b.typical);
  const double by_chance = kShortRounding * root * reach * touched / 3;
  // Products that agree in sign all lose on that side.
  const double one_sided = kShortRounding * columns * size * square(size / lengths) / 8;
  // They cannot lose more than they have.
  const double rests = static_cast<double>(a.rest) * b.rest;
  return at_most(by_chance, 2 * rests / root) + at_most(one_sided, kShareOfBound * rests) +
         kShareOfBound * kShortRounding * reach;
}

}  // namespace fmha::reference
