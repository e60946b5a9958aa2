#pragma once

#include <type_traits>

#include "common/fragment.cuh"
#include "common/tanh.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// The derivative of the changes to a warp's scores, which backward keeps until it has dS. It is
// stored as its shortfall from 1, and under kFast in fp16, which takes half the registers.
template <int Columns, Accuracy Level>
class Derivative {
  static constexpr bool kPacked = Level == Accuracy::kFast;
  static constexpr int kCount = Accumulator<Columns>::kCount;

 public:
  // That of score i is 1 - shortfall(i).
  template <class Shortfall>
  FMHA_DEVICE void set(Shortfall shortfall) {
    FMHA_UNROLL
    for (int i = 0; i < kCount; i += kPacked ? 2 : 1) {
      if constexpr (kPacked) {
        kept_.pairs[i / 2] = pack<Element::kFp16>(shortfall(i), shortfall(i + 1));
      } else {
        kept_[i] = shortfall(i);
      }
    }
  }

  FMHA_DEVICE void multiply(Accumulator<Columns>& values) const {
    FMHA_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] = fused(-shortfall_of(i), values[i], values[i]);
  }

 private:
  FMHA_DEVICE float shortfall_of(int index) const {
    if constexpr (kPacked) {
      return unpack<Element::kFp16>(kept_.pairs[index / 2])[index % 2];
    } else {
      return kept_[index];
    }
  }

  std::conditional_t<kPacked, Fragment<Columns>, Accumulator<Columns>> kept_{};
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
