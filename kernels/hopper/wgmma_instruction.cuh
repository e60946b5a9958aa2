// One wgmma instruction, 64 x N x 16 (32 for fp8 values), for each N that a tile may have. Inline
// PTX needs every register spelled out, which is all that these macros do.
#pragma once

#include "common/fragment.cuh"
#include "hopper/params.hpp"

namespace fmha::kernels::hopper {

FMHA_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FMHA_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
FMHA_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// clang-format off
#define FMHA_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define FMHA_NAMES_32 FMHA_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define FMHA_NAMES_48 FMHA_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define FMHA_NAMES_64 FMHA_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define FMHA_NAMES_80 FMHA_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define FMHA_NAMES_96 FMHA_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define FMHA_NAMES_112 FMHA_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define FMHA_NAMES_128 FMHA_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define FMHA_NAMES_160 FMHA_NAMES_128 \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define FMHA_NAMES_192 FMHA_NAMES_160 \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define FMHA_NAMES_256 FMHA_NAMES_192 \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"

#define FMHA_EIGHT(C, i) \
  C(d[i]), C(d[(i) + 1]), C(d[(i) + 2]), C(d[(i) + 3]), \
  C(d[(i) + 4]), C(d[(i) + 5]), C(d[(i) + 6]), C(d[(i) + 7])
#define FMHA_VALUES_16(C) FMHA_EIGHT(C, 0)
#define FMHA_VALUES_32(C) FMHA_VALUES_16(C), FMHA_EIGHT(C, 8)
#define FMHA_VALUES_48(C) FMHA_VALUES_32(C), FMHA_EIGHT(C, 16)
#define FMHA_VALUES_64(C) FMHA_VALUES_48(C), FMHA_EIGHT(C, 24)
#define FMHA_VALUES_80(C) FMHA_VALUES_64(C), FMHA_EIGHT(C, 32)
#define FMHA_VALUES_96(C) FMHA_VALUES_80(C), FMHA_EIGHT(C, 40)
#define FMHA_VALUES_112(C) FMHA_VALUES_96(C), FMHA_EIGHT(C, 48)
#define FMHA_VALUES_128(C) FMHA_VALUES_112(C), FMHA_EIGHT(C, 56)
#define FMHA_VALUES_160(C) FMHA_VALUES_128(C), FMHA_EIGHT(C, 64), FMHA_EIGHT(C, 72)
#define FMHA_VALUES_192(C) FMHA_VALUES_160(C), FMHA_EIGHT(C, 80), FMHA_EIGHT(C, 88)
#define FMHA_VALUES_256(C) \
  FMHA_VALUES_192(C), FMHA_EIGHT(C, 96), FMHA_EIGHT(C, 104), FMHA_EIGHT(C, 112), FMHA_EIGHT(C, 120)

#define FMHA_DESCRIPTOR(name, low, high) ".reg .b64 " name "; mov.b64 " name ", {%" #low ", %" #high "};"

#define FMHA_BEGIN(N, KIND, B, HIGH, ADD) \
  FMHA_DESCRIPTOR("b", B, HIGH) ".reg .pred add; setp.ne.b32 add, %" #ADD ", 0;" \
  "wgmma.mma_async.sync.aligned.m64n" #N KIND " {" FMHA_NAMES_##N "}, "

// Only the 16-bit forms have operands that transpose.
#define FMHA_WIDE(operands) operands
#define FMHA_FP8(operands)

#define FMHA_FROM_SHARED(C, KIND, WIDTH, N, B, HIGH, ADD, TB, A, TA, ...) \
  asm volatile("{" FMHA_DESCRIPTOR("a", A, HIGH) FMHA_BEGIN(N, KIND, B, HIGH, ADD) \
               "a, b, add, 1, 1" WIDTH(", %" #TA ", %" #TB) "; }" \
               : FMHA_VALUES_##N(C) \
               : "r"(b), "n"(kTileLayout), "r"(int{add}), "n"(int{TransposeB}), \
                 "r"(a), "n"(int{TransposeA}))

#define FMHA_FROM_REGISTERS(C, KIND, WIDTH, N, B, HIGH, ADD, TB, A0, A1, A2, A3) \
  asm volatile("{" FMHA_BEGIN(N, KIND, B, HIGH, ADD) \
               "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, b, add, 1, 1" WIDTH(", %" #TB) "; }" \
               : FMHA_VALUES_##N(C) \
               : "r"(b), "n"(Layout), "r"(int{add}), "n"(int{TransposeB}), \
                 "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))

#define FMHA_BY_TYPE(FORM, C, ...) \
  if constexpr (Type == Element::kFp16) FORM(C, "k16.f32.f16.f16", FMHA_WIDE, __VA_ARGS__); \
  else if constexpr (Type == Element::kBf16) FORM(C, "k16.f32.bf16.bf16", FMHA_WIDE, __VA_ARGS__); \
  else if constexpr (Type == Element::kE4m3) FORM(C, "k32.f32.e4m3.e4m3", FMHA_FP8, __VA_ARGS__); \
  else FORM(C, "k32.f32.e5m2.e5m2", FMHA_FP8, __VA_ARGS__)

// A fresh accumulator is only written, so that its old values need not stay in registers.
#define FMHA_ISSUE(FORM, ...) \
  if constexpr (Fresh) { FMHA_BY_TYPE(FORM, "=f", __VA_ARGS__); } \
  else { FMHA_BY_TYPE(FORM, "+f", __VA_ARGS__); }

// d = a b, plus d if `add`. The numbers after N count on from the accumulator's operands.
#define FMHA_DEFINE_WGMMA(N, ...) \
  template <Element Type, bool Fresh, bool TransposeA, bool TransposeB> \
  FMHA_DEVICE void wgmma(Accumulator<N>& d, uint32_t a, uint32_t b, bool add) { \
    static_assert(!is_fp8(Type) || !(TransposeA || TransposeB)); \
    FMHA_ISSUE(FMHA_FROM_SHARED, N, __VA_ARGS__) \
  } \
  template <Element Type, bool Fresh, bool TransposeB, uint32_t Layout = kTileLayout> \
  FMHA_DEVICE void wgmma(Accumulator<N>& d, const uint32_t* a, uint32_t b, bool add) { \
    static_assert(!is_fp8(Type) || !TransposeB); \
    FMHA_ISSUE(FMHA_FROM_REGISTERS, N, __VA_ARGS__) \
  }

FMHA_DEFINE_WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15)
FMHA_DEFINE_WGMMA(32, 16, 17, 18, 19, 20, 21, 22, 23)
FMHA_DEFINE_WGMMA(48, 24, 25, 26, 27, 28, 29, 30, 31)
FMHA_DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39)
FMHA_DEFINE_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47)
FMHA_DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55)
FMHA_DEFINE_WGMMA(112, 56, 57, 58, 59, 60, 61, 62, 63)
FMHA_DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71)
FMHA_DEFINE_WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87)
FMHA_DEFINE_WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103)
FMHA_DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135)
// clang-format on

}  // namespace fmha::kernels::hopper
