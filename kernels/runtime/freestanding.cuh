// All that kernels use of the standard library and the toolkit's headers. NVRTC comes with neither.
#pragma once

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;

#define __FLT_MAX__ 0x1.fffffep127F
#define FLT_MAX __FLT_MAX__
#define FLT_MIN 0x1p-126F
#define __builtin_huge_valf() __builtin_bit_cast(float, 0x7f800000)
#define __builtin_fabsf fabsf
#define __builtin_sqrtf sqrtf

struct alignas(FMHA_MAP_ALIGNMENT) CUtensorMap {
  uint64_t opaque[16];
};

namespace std {

template <bool Value>
struct bool_constant {
  static constexpr bool value = Value;
  constexpr operator bool() const { return Value; }
};
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <bool Condition, class Then, class Else>
struct conditional {
  using type = Then;
};
template <class Then, class Else>
struct conditional<false, Then, Else> {
  using type = Else;
};
template <bool Condition, class Then, class Else>
using conditional_t = typename conditional<Condition, Then, Else>::type;

template <class, class>
inline constexpr bool is_same_v = false;
template <class Type>
inline constexpr bool is_same_v<Type, Type> = true;

}  // namespace std
