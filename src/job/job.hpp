#pragma once

#include <string>
#include <vector>

#include "job/context.hpp"
#include "job/output.hpp"
#include "problem/problem.hpp"
#include "sweep/settings.hpp"

namespace fmha {

// What a command line asks to be run.
struct Job {
  Flags flags;  // the command line's, over those that the suite shares
  Settings settings;
  std::vector<Problem> problems;  // the whole sweep, whatever the shard; at least one is valid
  std::vector<std::string> notes;
  std::vector<std::size_t> positions = {};  // in `problems`, of this shard's; ascending, maybe none
  Shards shards = {};
  std::vector<InputPath> inputs = {};  // the suite and the files of -load
};

// Finds every fault of usage but those of devices and outputs, and throws UsageError.
Job read_job(const Context& context);

// More than one problem, the direction aside.
bool is_sweep(const Job& job);

}  // namespace fmha
