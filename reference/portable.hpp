// What the Eigen reference and its GPU twin both compile: elements, ranges, masks and heads.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "reference/reference.hpp"

#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

#if defined(__CUDACC__) || defined(__HIP__)
#define FMHA_ANYWHERE __host__ __device__ __forceinline__
#else
#define FMHA_ANYWHERE [[gnu::always_inline]] inline
#endif

namespace fmha::reference {

using Index = std::int64_t;

// Both pass on a NaN in `x`.
template <class T>
FMHA_ANYWHERE T at_least(T x, T bound) {
  return x < bound ? bound : x;
}

template <class T>
FMHA_ANYWHERE T at_most(T x, T bound) {
  return x > bound ? bound : x;
}

FMHA_ANYWHERE double square(double x) { return x * x; }

FMHA_ANYWHERE Index tile_count(Index length, Index tile) { return (length + tile - 1) / tile; }

FMHA_ANYWHERE float float_from_bits(std::uint32_t bits) {
  float x = 0;
  memcpy(&x, &bits, sizeof x);
  return x;
}

FMHA_ANYWHERE float decode(Element element, std::uint32_t bits) {
  if (element == Element::kBf16) return float_from_bits(bits << 16);
  const std::uint32_t magnitude = bits & 0x7FFF;
  const std::uint32_t rebias = magnitude < 0x7C00 ? 127 - 15 : 255 - 31;
  const float subnormal = static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F;
  const float x =
      magnitude < 0x400 ? subnormal : float_from_bits((magnitude << 13) + (rebias << 23));
  return bits == magnitude ? x : -x;
}

struct Range {
  Index begin = 0, end = 0;

  FMHA_ANYWHERE Index size() const { return end - begin; }

  // The part that lies in `outer`.
  FMHA_ANYWHERE Range within(Range outer) const {
    return {at_most(at_least(begin, outer.begin), outer.end),
            at_most(at_least(end, outer.begin), outer.end)};
  }

  // The same, counted from the start of `outer`.
  FMHA_ANYWHERE Range offsets_in(Range outer) const {
    const Range part = within(outer);
    return {part.begin - outer.begin, part.end - outer.begin};
  }

  // At most `length` positions from `first` on.
  FMHA_ANYWHERE Range piece(Index first, Index length) const {
    return {first, at_most(first + length, end)};
  }
};

// Query i sees key j when lowest <= j - i <= highest.
struct Visibility {
  Index s = 0, s_k = 0;
  Index lowest = 0, highest = 0;

  // False past the last query or key.
  FMHA_ANYWHERE bool sees(Index query, Index key) const {
    return query < s && key < s_k && lowest <= key - query && key - query <= highest;
  }

  // What any of a non-empty range sees, or is seen by.
  FMHA_ANYWHERE Range keys_of(Range queries) const {
    return Range{queries.begin + lowest, queries.end + highest}.within({0, s_k});
  }
  FMHA_ANYWHERE Range queries_of(Range keys) const {
    return Range{keys.begin - highest, keys.end - lowest}.within({0, s});
  }

  FMHA_ANYWHERE Range keys_of(Index query) const { return keys_of(Range{query, query + 1}); }
};

// One query head of one sequence. Its queries and keys count from the start of that sequence.
struct Head {
  Index sequence = 0;
  Index matrix = 0;                      // sequence * h + head
  Index query_head = 0, kv_head = 0;     // counted through the batch
  Index first_query = 0, first_key = 0;  // rows, counted through all heads
  Visibility visibility;
  double slope = 0, alibi_shift = 0;

  FMHA_ANYWHERE Index query_row(Index i) const { return first_query + i; }
  FMHA_ANYWHERE Index key_row(Index j) const { return first_key + j; }
  FMHA_ANYWHERE Range query_rows(Range x) const { return {query_row(x.begin), query_row(x.end)}; }
  FMHA_ANYWHERE Range key_rows(Range x) const { return {key_row(x.begin), key_row(x.end)}; }

  FMHA_ANYWHERE double alibi(Index i, Index j) const {
    return -slope * fabs(static_cast<double>(i - j) + alibi_shift);
  }
};

}  // namespace fmha::reference
