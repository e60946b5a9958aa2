// How other harnesses check a kernel. docs/guide/selftest.md gives the sources of their rules.
#pragma once

#include <cmath>
#include <span>
#include <string_view>

#include "operands/operands.hpp"
#include "run/devices.hpp"
#include "run/oracle.hpp"

namespace fmha::selftest {

// Every |error| is at most atol + rtol |want|, and their mean at most `mean`.
struct Tolerance {
  double rtol = 0, atol = 0, mean = HUGE_VAL;
};

struct Rival {
  std::string_view name;
  std::string_view key;  // in JSON
  Init init;
  bool has_bf16;
  float blank_gradient;  // what backward's outputs hold before a launch
  Tolerance (*tolerance)(const Problem& problem);

  bool judges(Precision precision) const {
    return precision == Precision::kFp16 || (precision == Precision::kBf16 && has_bf16);
  }
};

std::span<const Rival> rivals();

// `want` is rounded to the tensor's type first, as both rivals store their references.
bool within(const Tolerance& tolerance, const Tensor& got, const reference::Expected& want);

// One problem as a rival runs it: its inputs, no poison, no guards, one launch.
class RivalCheck {
 public:
  RivalCheck(const Rival& rival, const Problem& problem, Oracle& oracle);

  // Throws where the backend refuses or reports an error.
  bool passes(const fmha_backend& backend, Device& device);

 private:
  const Rival& rival_;
  const Oracle& oracle_;
  Operands operands_;
};

}  // namespace fmha::selftest
