#pragma once

#include <span>

#include "results/result.hpp"
#include "run/oracle.hpp"
#include "run/stage.hpp"
#include "validate/judge.hpp"

namespace fmha {

// Takes outputs off a stage, to judge them and to dump them as the options ask.
class Examiner {
 public:
  // With a check, `oracle` has solved the problem.
  Examiner(const Operands& operands, const Oracle& oracle, const RunOptions& options);

  bool wants_outputs() const { return checking() || dump_due_; }

  // Adds each tensor's check to the result, and the first complaint.
  void examine(Stage& stage, std::span<const Role> roles, Result& result) const;

  // Writes the inputs and the outputs just examined, the first time it is called.
  void dump(const Result& result, bool has_lse);

 private:
  bool checking() const { return options_.verify != Verify::kOff; }

  const Operands& operands_;
  const Oracle& oracle_;
  const RunOptions& options_;
  Rule rule_;
  bool dump_due_;
};

// Adds a clause to the result's message.
void remark(Result& result, const std::string& text);

}  // namespace fmha
