#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "fuzz/tally.hpp"

namespace fmha::fuzzing {

// The cases of one seed, dealt to the targets in turn.
class Campaign {
 public:
  Campaign(std::uint64_t seed, std::vector<Target> targets, Pins pins, Focus focus = {});

  // Runs draws until one is judged, or crashes. Empty once no target can run any more.
  std::optional<Finding> next(const Checker& check);

  Shrunk shrink_last_failure(const Checker& check);

  std::uint64_t seed() const { return seed_; }
  double seconds() const;
  const Tally& tally() const { return tally_; }

  // For each target that was given up, a refusal that says why.
  const std::vector<Result>& dead_ends() const { return dead_ends_; }

 private:
  Finding attempt_case(std::int64_t number, const Checker& check);
  std::size_t lane_of(std::int64_t number) const { return number % targets_.size(); }

  std::uint64_t seed_;
  std::vector<Target> targets_;
  Pins pins_;
  Focus focus_;
  Tally tally_;
  std::int64_t next_number_ = 0;
  std::vector<int> misses_;  // of each target: cases in a row for which it took no draw
  std::vector<Result> dead_ends_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace fmha::fuzzing
