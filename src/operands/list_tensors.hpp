// Role::kIndices, whose integers a float would not hold.
#pragma once

#include <span>

#include "operands/roles.hpp"

namespace fmha {

inline constexpr std::int32_t kNoKey = -1;

std::span<const std::int32_t> list_at(const Tensor& indices, std::int64_t row);
std::span<std::int32_t> list_at(Tensor& indices, std::int64_t row);

// Each drawn list is shuffled, and then filled up with kNoKey. The mixed inputs shuffle those in.
void fill_lists(const Problem& problem, Tensor& indices);

}  // namespace fmha
