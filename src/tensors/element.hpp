#pragma once

#include <cstddef>
#include <span>

#include "problem/problem.hpp"

namespace fmha {

enum class Element { kFp16, kBf16, kFp32, kUint8, kUint64 };

constexpr Element element_of(Precision precision) {
  return precision == Precision::kFp16 ? Element::kFp16 : Element::kBf16;
}

constexpr std::size_t size_of(Element element) {
  constexpr std::size_t kSizes[] = {2, 2, 4, 1, 8};
  return kSizes[static_cast<int>(element)];
}

// Rounds to nearest, ties to even.
void encode(Element element, std::span<const float> values, std::byte* stored);
void decode(Element element, const std::byte* stored, std::span<float> values);

}  // namespace fmha
