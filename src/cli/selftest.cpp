// `selftest`: plants faults behind the backend interface, and shows which the check catches.
#include "selftest/selftest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "job/output.hpp"
#include "job/selection.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "program/version.hpp"
#include "selftest/report.hpp"
#include "sweep/sweep.hpp"

namespace fmha::cli {
namespace {

using selftest::Findings;

// One for each precision.
std::vector<Problem> read_sizes(const Flags& flags) {
  Suite defaults;
  defaults.shared = {{"direction", {"fwd", ""}},
                     {"s", {"600", "-s"}},
                     {"d", {"128", "-d"}},
                     {"prec", {"fp16,bf16,fp8", "-prec"}}};
  std::vector<Problem> sizes = expand(defaults, flags, draw_seed());
  const Problem& first = sizes.front();
  const auto require = [&](bool holds, std::string_view name, const std::string& complaint) {
    if (!holds) refuse(flags.at(name), flags.at(name).text, complaint);
  };
  for (const Problem& size : sizes) {
    if (const auto lack = why_unsupported(size)) throw UsageError(*lack);
    require(size.prec != Precision::kFp8Fp32, "prec",
            "has no backward; use fp8, whose faults include one in an fp32 O");
    const std::string one = "is a list, and selftest sweeps only -prec; give one value";
    require(size.s == first.s && !size.group_mode, "s", one);
    require(size.d == first.d, "d", one);
    if (size.seed != first.seed) throw UsageError("the seed " + one);
  }
  require(first.s >= selftest::kLeastLength && first.s <= selftest::kMostLength, "s",
          fmt::format("is outside what selftest takes; use {} to {}", selftest::kLeastLength,
                      selftest::kMostLength));
  require(
      first.d >= selftest::kLeastHeadDim && first.d <= selftest::kMostHeadDim && first.d % 8 == 0,
      "d",
      fmt::format("is not what selftest takes; use a multiple of 8 from {} to {}",
                  selftest::kLeastHeadDim, selftest::kMostHeadDim));
  return sizes;
}

// Without -prec, 8 bits get only the faults that 16 cannot have.
bool is_wanted(selftest::Scene scene, Precision precision, const Flags& flags) {
  return selftest::can_stage(scene, precision) && (flags.contains("prec") || !is_8_bit(precision) ||
                                                   !selftest::can_stage(scene, Precision::kFp16));
}

const fmha_backend& choose_backend(const Invocation& call, const Settings& settings) {
  const Backends backends = select_backends(settings, call.backends);
  if (backends.size() == 1) return *backends.front();
  const Value& value = call.flags.at("backend");
  refuse(value, value.text, "is several backends, and selftest plants around one; name one");
}

RunRecord selftest_record(const Invocation& call, const fmha_backend& backend) {
  RunRecord run;
  run.version = kVersion;
  run.commit = kCommit;
  run.command = call.command;
  run.device = backend.memory == FMHA_HOST_MEMORY ? host_facts() : gpu_facts();
  run.rerun_flags = rerun_flags(call.flags);
  run.sources = call.sources;
  return run;
}

std::vector<Precision> precisions_of(const std::vector<Problem>& sizes) {
  std::vector<Precision> precisions(sizes.size());
  std::ranges::transform(sizes, precisions.begin(), &Problem::prec);
  return precisions;
}

// Prints each scene's rows as soon as it has them.
Findings tabulate(const Invocation& call, const Settings& settings, const RunRecord& run,
                  const fmha_backend& backend, const std::vector<Problem>& sizes,
                  std::ostream& out) {
  const selftest::Table table(run, precisions_of(sizes), settings.verbose);
  out << '\n' << table.titles() << std::flush;
  const auto scenes = selftest::faults_by_scene();
  Progress progress(call.console, scenes.size());
  Findings all;
  for (const std::span<const selftest::Fault> scene : scenes) {
    Findings found;
    for (const Problem& size : sizes) {
      if (!is_wanted(scene.front().scene, size.prec, call.flags)) continue;
      progress.show(to_text(size.prec));
      found.add(selftest::examine(scene, size, backend, settings.run.verify));
    }
    progress.advance();
    out << table.rows(found) << std::flush;
    all.add(found);
  }
  return all;
}

// `required` is the backend, if any, that must have run.
int conclude(const Findings& found, const fmha_backend* required, std::ostream& err) {
  if (found.passed()) {
    if (required == nullptr ||
        std::ranges::count(found.controls, required->name, &Result::backend) > 0) {
      return kExitSuccess;
    }
    err << fmt::format(
        "unsupported: {} ran no case, so no fault was planted around it; give an -s, -d and -prec "
        "that it takes\n",
        required->name);
    return kExitFailure;
  }
  const auto first = std::ranges::find(found.faults, false, &selftest::Finding::satisfies);
  const char* const why = first->control_passed ? "was not caught" : "has no control that passes";
  err << fmt::format("FAIL: the fault '{}' {} in {}\n", first->fault->name, why,
                     to_text(first->result.problem.prec));
  return kExitFailure;
}

}  // namespace

int self_test(const Invocation& call) {
  Settings settings = read_settings(call.flags);
  if (settings.run.verify == Verify::kOff) {
    throw UsageError("-v=0 leaves selftest nothing to judge by; use 1, 2 or auto");
  }
  const std::vector<Problem> sizes = read_sizes(call.flags);
  if (settings.jsonfile.empty()) settings.jsonfile = "fmha_selftest.json";
  const Outputs outputs(call, settings, {json_output(settings, FileKind::kSelftest)});
  const fmha_backend& backend = choose_backend(call, settings);

  const RunRecord run = selftest_record(call, backend);
  std::ostream& out = settings.jsonfile == "-" ? call.console.err : call.console.out;
  out << fmt::format("selftest: -s={} -d={} -seed={} -backend={}, on {}\n\n", sizes[0].s,
                     sizes[0].d, sizes[0].seed, backend.name, run.device.name)
      << selftest::legend();

  Findings all;
  for (const bool eight_bits : {false, true}) {
    std::vector<Problem> some = sizes;
    std::erase_if(some, [&](const Problem& size) { return is_8_bit(size.prec) != eight_bits; });
    if (!some.empty()) all.add(tabulate(call, settings, run, backend, some, out));
  }
  const std::vector<Precision> precisions = precisions_of(sizes);
  out << '\n' << selftest::totals(precisions, all) << std::flush;

  const std::string json = selftest::to_json(run, precisions, all);
  if (settings.json) write_output(json_output(settings), json, call.console.out);
  return conclude(all, must_run(backend, call, settings) ? &backend : nullptr, call.console.err);
}

}  // namespace fmha::cli
