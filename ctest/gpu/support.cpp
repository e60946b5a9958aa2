#include "support.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "backends/registry.hpp"
#include "device/facts.hpp"
#include "problem/flags.hpp"

namespace fmha::testing {
namespace {

constexpr unsigned kHangSeconds = 60;
constexpr int kMostFailures = 4;

std::string hang_report;

void report_hang(int /*signal*/) {
  const bool written = write(STDERR_FILENO, hang_report.data(), hang_report.size()) > 0;
  _exit(written ? 1 : 2);
}

}  // namespace

bool gpu_required() {
  const char* value = std::getenv("FMHA_REQUIRE_GPU");
  return value != nullptr && std::string(value) == "1";
}

void NativeTest::SetUp() {
  static const std::string arch = gpu_facts().arch;
  const auto fits = [](const fmha_kernel_info& kernel) {
    return std::string(kernel.architecture).starts_with(arch);
  };
  if (std::ranges::any_of(list_kernels(*fmha_native_backend()), fits)) return;
  if (gpu_required()) FAIL() << "this build has no kernel for " << arch;
  GTEST_SKIP() << "this build has no kernel for " << arch;
}

RunOptions quick_options() {
  RunOptions options;
  options.warmup = 0;
  options.repeat = 1;
  options.timer = Timer::kCpu;  // a sanitizer runs kernels one at a time, so a hold would time out
  options.cold_cache = false;
  options.rest_ms = 0;
  return options;
}

std::string flags_of(const Problem& problem, const RunOptions& options) {
  std::vector<std::string> words = problem_arguments(problem);
  if (options.kernel_filter) words.push_back("-kernel-filter=" + *options.kernel_filter);
  if (options.sm_count > 0) words.push_back(fmt::format("-sm-count={}", options.sm_count));
  return "fmha_bench " + shell_command(words);
}

CaseScope::CaseScope(const std::string& flags) : trace_(__FILE__, __LINE__, flags) {
  hang_report = fmt::format("\nFAILED: no result after {} s from {}\n", kHangSeconds, flags);
  std::signal(SIGALRM, report_hang);
  alarm(kHangSeconds);
}

CaseScope::~CaseScope() { alarm(0); }

Checker::Checker(const fmha_backend* backend, const RunOptions& options)
    : backend_(backend->name), options_(options), runner_({backend}, options) {}

std::string Checker::flags(const Problem& problem) const {
  return flags_of(problem, options_) + " -backend=" + backend_;
}

Result Checker::run(const Problem& problem) {
  const CaseScope scope(flags(problem));
  const std::vector<Result> results = runner_.run(problem);
  EXPECT_EQ(results.size(), 1);
  return results.at(0);
}

void Checker::expect_pass(const Problem& problem) {
  if (failures_ == kMostFailures) return;
  const Result result = run(problem);
  const std::size_t outputs = problem.direction == Direction::kForward ? 2 : 3;
  if (result.status == Status::kPass && result.checks.size() == outputs) return;
  ++failures_;
  std::string figures;
  for (const TensorCheck& check : result.checks) {
    figures += fmt::format("\n  {}: max z {:.3g}, rms z {:.3g}, gain {:.3g}", check.name,
                           check.max_z, check.rms_z, check.gain);
  }
  ADD_FAILURE() << flags(problem) << "\n  " << result.kernel << ": " << result.message << figures;
}

}  // namespace fmha::testing
