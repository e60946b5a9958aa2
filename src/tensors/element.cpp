#include "tensors/element.hpp"

#include <Eigen/Core>
#include <algorithm>

namespace fmha {
namespace {

// Calls `action` with a value of the element's C++ type.
void with_type(Element element, auto action) {
  switch (element) {
    case Element::kFp16:
      return action(Eigen::half{});
    case Element::kBf16:
      return action(Eigen::bfloat16{});
    case Element::kFp32:
      return action(float{});
    case Element::kUint8:
      return action(std::uint8_t{});
    case Element::kUint64:
      return action(std::uint64_t{});
  }
}

}  // namespace

void encode(Element element, std::span<const float> values, std::byte* stored) {
  with_type(element, [=]<class Type>(Type) {
    std::transform(values.begin(), values.end(), reinterpret_cast<Type*>(stored),
                   [](float value) { return static_cast<Type>(value); });
  });
}

void decode(Element element, const std::byte* stored, std::span<float> values) {
  with_type(element, [=]<class Type>(Type) {
    const auto* first = reinterpret_cast<const Type*>(stored);
    std::transform(first, first + values.size(), values.begin(),
                   [](Type value) { return static_cast<float>(value); });
  });
}

}  // namespace fmha
