#pragma once

#include <cstddef>
#include <span>

#include "problem/problem.hpp"

namespace fmha {

enum class Element { kFp16, kBf16, kFp32 };

constexpr Element element_of(Precision precision) {
  return precision == Precision::kFp16 ? Element::kFp16 : Element::kBf16;
}

constexpr std::size_t size_of(Element element) { return element == Element::kFp32 ? 4 : 2; }

// Rounds to nearest, ties to even.
void encode(Element element, std::span<const float> values, std::byte* stored);
void decode(Element element, const std::byte* stored, std::span<float> values);

}  // namespace fmha
