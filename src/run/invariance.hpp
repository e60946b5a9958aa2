// The check of -batch_invariant: some sequences run again as batches of their own.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "device/device.hpp"
#include "operands/operands.hpp"
#include "run/plan.hpp"

namespace fmha {

// Of those with queries and keys: the ones with the most and the fewest keys, the one with the most
// queries, and the last.
std::vector<std::int64_t> sequences_to_run_alone(const Problem& problem);

// The most memory that one of them takes, on the host and again on the device.
double invariance_bytes(const Problem& problem);

// One sequence's inputs, as a batch of its own.
class AloneRun {
 public:
  // `whole` holds the outputs of the batch, for which the backend got its lengths as `lengths`
  // says.
  AloneRun(const Operands& whole, std::int64_t sequence, LengthsIn lengths);

  // Makes a plan, which writes LSE if that is among `outputs`, and runs it. Returns how one of
  // those differs from the batch's, or what else was wrong. Throws as a Plan does.
  std::optional<std::string> complaint(const Candidate& candidate, Device& device,
                                       std::span<const Role> outputs);

 private:
  std::optional<std::string> difference(Role role) const;

  const Operands& whole_;
  std::int64_t sequence_;
  Operands alone_;
};

}  // namespace fmha
