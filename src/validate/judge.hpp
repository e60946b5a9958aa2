// The rule of docs/validation.md, applied to one tensor.
#pragma once

#include <optional>
#include <string>

#include "problem/problem.hpp"
#include "reference/reference.hpp"
#include "results/result.hpp"
#include "tensors/tensor.hpp"

namespace fmha {

// |got - want| <= atol + rtol |want|
struct Allclose {
  double rtol = 0, atol = 0;
};

struct Rule {
  Precision precision = Precision::kFp16;  // the unit of gain
  bool zero_mean_inputs = true;            // rms z and gain count only then
  std::optional<Allclose> allclose;        // takes the envelope's place
};

struct Verdict {
  TensorCheck check;
  std::string message;  // empty on a pass
};

// Throws std::invalid_argument where the shapes differ.
Verdict judge(const std::string& name, const Tensor& got, const reference::Expected& want,
              const Rule& rule);

}  // namespace fmha
