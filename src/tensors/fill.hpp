// Seeded inputs. A value depends only on the seed, the stream and its logical position.
#pragma once

#include <cstdint>
#include <span>

#include "problem/problem.hpp"
#include "tensors/tensor.hpp"

namespace fmha {

struct Source {
  Init init = Init::kNormal;
  std::uint64_t seed = 0;
  std::uint64_t stream = 0;  // each tensor has its own
};

// The source's values from position `first` on.
void generate(const Source& source, std::uint64_t first, std::span<float> values);

void fill(Tensor& tensor, const Source& source);

// Whether the values are random about a mean of zero.
bool is_zero_mean(Init init);

}  // namespace fmha
