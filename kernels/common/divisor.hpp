#pragma once

#include <cstdint>

#include "base/portability.hpp"

namespace fmha::kernels {

// Division by a number that the host knows, as a product and a shift. Nothing is negative.
class Divisor {
 public:
  Divisor() = default;

  constexpr explicit Divisor(int value) : value_(value) {
    while (int64_t{1} << (shift_ - 31) < value) ++shift_;
    factor_ = static_cast<uint32_t>(((uint64_t{1} << shift_) + value - 1) / value);
  }

  FMHA_HOST_DEVICE constexpr int value() const { return value_; }

  friend FMHA_HOST_DEVICE constexpr int operator/(int number, const Divisor& by) {
    return static_cast<int>(static_cast<uint32_t>(number) * uint64_t{by.factor_} >> by.shift_);
  }

  friend FMHA_HOST_DEVICE constexpr int operator%(int number, const Divisor& by) {
    return number - number / by * by.value_;
  }

  friend FMHA_HOST_DEVICE constexpr int ceil_div(int count, const Divisor& size) {
    return (count + size.value_ - 1) / size;
  }

 private:
  int value_ = 1;
  uint32_t factor_ = 1U << 31;
  uint32_t shift_ = 31;
};

}  // namespace fmha::kernels
