#pragma once

#include <vector>

#include "fmha/backend.h"
#include "problem/problem.hpp"

namespace fmha {

fmha_direction to_interface(Direction direction);
fmha_type to_interface(Precision precision);  // of its inputs
Precision precision_of(fmha_type type);       // whose inputs and output have that type

// A problem as a backend is told of it. The fields of a feature that it lacks are all 0, so that
// an older backend can take it.
class InterfaceProblem {
 public:
  explicit InterfaceProblem(const Problem& problem, bool device_lengths = false);
  InterfaceProblem(const InterfaceProblem&) = delete;
  InterfaceProblem& operator=(const InterfaceProblem&) = delete;

  const fmha_problem& get() const { return described_; }

  // Takes back the promises that a backend with a struct of that size cannot be told.
  void withhold_promises_past(std::size_t problem_size);

 private:
  std::vector<fmha_sequence> sequences_;
  std::vector<std::int64_t> new_key_counts_;
  fmha_problem described_;
};

}  // namespace fmha
