// What a precision means for sizes and ranges.
#pragma once

#include "problem/problem.hpp"

namespace fmha {

inline constexpr float kLargestE4m3 = 448;
inline constexpr float kLargestE5m2 = 57344;

constexpr bool has_8_bit_output(Precision precision) {
  return precision == Precision::kFp8 || precision == Precision::kBf8;
}

// Of one element of Q, K, V and dO, and of O.
constexpr int input_bytes(Precision precision) { return is_8_bit(precision) ? 1 : 2; }
constexpr int output_bytes(Precision precision) { return has_8_bit_output(precision) ? 1 : 2; }

// Whether its tensors have scales other than 1, so that the ranges count.
inline bool is_scaled(const Problem& p) { return is_8_bit(p.prec) && p.squant; }

// The magnitude at which an 8-bit input with this -range flag saturates; 0 where the data decide.
inline double fixed_range(const Problem& p, double flag) {
  if (p.squant) return flag;
  return p.prec == Precision::kBf8 ? kLargestE5m2 : kLargestE4m3;
}

}  // namespace fmha
