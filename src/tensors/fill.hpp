// Seeded inputs. A value depends only on the seed, the stream and its logical position.
#pragma once

#include <cstdint>
#include <span>

#include "problem/problem.hpp"
#include "tensors/padding.hpp"

namespace fmha {

inline constexpr float kFp8Max = 448;  // of e4m3

struct Source {
  Init init = Init::kNormal;
  std::uint64_t seed = 0;
  std::uint64_t stream = 0;  // each tensor has its own
  Style style = Style::kAsInit;
  float fp8_limit = kFp8Max;  // of the magnitudes of Init::kFp8Range
};

// The values of the source's `init` from position `first` on.
void generate(const Source& source, std::uint64_t first, std::span<float> values);

// Padding gets NaN.
void fill(Tensor& tensor, const Source& source, const Padding& padding);

// Whether the values are random about a mean of zero.
bool is_zero_mean(const Source& source);

}  // namespace fmha
