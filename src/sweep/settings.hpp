// The one table of run flags: those that hold for a whole run, and do not sweep.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compile/architecture.hpp"
#include "fuzz/trait.hpp"
#include "results/record.hpp"
#include "run/run.hpp"
#include "sweep/flags.hpp"

namespace fmha {

struct Settings {
  RunOptions run;
  std::vector<std::string> backends;
  std::optional<int> device;
  int shard = 0, shard_count = 1;
  bool all_devices = false;
  bool resume = false;
  bool rerun = false;
  bool kname = false;
  bool verbose = false;
  bool json = false;
  std::string output;    // -o
  double threshold = 3;  // per cent
  std::string relative_to;
  std::vector<std::string> columns;
  std::string jsonfile;  // empty: named after the directions
  bool dry_run = false;
  Format format = Format::kTable;
  std::optional<int> num_kernels;
  std::string specs, tuning;
  std::optional<compile::Architecture> arch;
  std::optional<int> workers;
  std::optional<bool> isolate;    // empty: as suits the command
  std::optional<double> timeout;  // seconds, or infinity; empty: scaled by the work
  std::optional<std::int64_t> cases;
  std::optional<double> seconds;
  std::int64_t shrink = 3;
  fuzzing::Focus focus;
};

// The command that reruns one case repeats the flags of kDevice, kCheck, kTiming and kWorker, and
// the files of kCompiling. Those of kFiles belong to the commands that read result files, and a run
// refuses them.
enum class Topic {
  kSuites,
  kKernels,
  kCompiling,
  kDevice,
  kCheck,
  kTiming,
  kWorker,
  kFuzz,
  kOutput,
  kFiles
};

struct RunFlag {
  FlagInfo info;
  Topic topic;
  void (*set)(Settings& settings, std::string_view text);  // throws BadValue
};

std::span<const RunFlag> run_flags();
bool is_run_flag(std::string_view name);

// Throws UsageError.
Settings read_settings(const Flags& flags);

// Those of `flags` and of the environment that a rerun of one case needs, as arguments.
std::vector<std::string> rerun_flags(const Flags& flags);

std::string to_text(Timer timer);

}  // namespace fmha
