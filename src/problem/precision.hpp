// What a precision means for sizes and ranges.
#pragma once

#include "problem/problem.hpp"

namespace fmha {

inline constexpr float kLargestE4m3 = 448;
inline constexpr float kLargestE5m2 = 57344;
inline constexpr std::int64_t kScaleBlockRows = 128;  // of -qscale=bs

constexpr bool has_8_bit_output(Precision precision) {
  return precision == Precision::kFp8 || precision == Precision::kBf8;
}

// Of one element of Q and dO, and of O.
constexpr int input_bytes(Precision precision) { return is_8_bit(precision) ? 1 : 2; }
constexpr int output_bytes(Precision precision) {
  if (precision == Precision::kFp8Fp32) return 4;
  return has_8_bit_output(precision) ? 1 : 2;
}

// Whether K and V are e4m3 under a 16-bit Q.
inline bool has_fp8_kv(const Problem& p) {
  return p.kv_prec == Precision::kFp8 && !is_8_bit(p.prec);
}

// The precision whose inputs have the type of K and V.
inline Precision key_precision(const Problem& p) { return p.kv_prec.value_or(p.prec); }

// Whether K and V have 8 bits, whatever Q has.
inline bool has_8_bit_keys(const Problem& p) { return is_8_bit(key_precision(p)); }

// Whether its 8-bit tensors have scales other than 1, so that the ranges count.
inline bool is_scaled(const Problem& p) { return has_8_bit_keys(p) && p.squant; }

// How many rows of a head share a scale under a -qscale other than pt.
inline std::int64_t rows_per_scale(const Problem& p) {
  if (p.scaling == Scaling::kPage) return p.page_block_size;
  return p.scaling == Scaling::kBlock ? kScaleBlockRows : kMaxSize;
}

// Why -kv_prec or -qscale does not fit the rest of a problem whose lengths are valid.
std::optional<std::string> why_precisions_clash(const Problem& problem);

// The magnitude at which an 8-bit input with this -range flag saturates; 0 where the data decide.
inline double fixed_range(const Problem& p, double flag) {
  if (p.squant) return flag;
  return p.prec == Precision::kBf8 ? kLargestE5m2 : kLargestE4m3;
}

}  // namespace fmha
