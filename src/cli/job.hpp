#pragma once

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/settings.hpp"
#include "problem/problem.hpp"

namespace fmha::cli {

// What a command line asks to be run.
struct Job {
  Flags flags;  // the command line's, over those that the suite shares
  Settings settings;
  std::vector<Problem> problems;  // the whole sweep, whatever the shard; at least one is valid
  std::vector<std::string> notes;
  std::vector<std::size_t> positions = {};  // in `problems`, of this shard's; ascending, maybe none
  Shards shards = {};
  std::vector<Source> inputs = {};  // the suite and the files of -load
};

// Finds every fault of usage but those of devices and outputs, and throws UsageError.
Job read_job(const Invocation& call);

// The cases with their FLOPs and memory.
void print_dry_run(const Job& job, std::ostream& out);

}  // namespace fmha::cli
