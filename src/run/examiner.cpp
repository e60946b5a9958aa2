#include "run/examiner.hpp"

#include <fmt/core.h>

#include <chrono>
#include <system_error>
#include <utility>

#include "problem/flags.hpp"
#include "problem/text.hpp"
#include "results/files.hpp"
#include "tensors/fill.hpp"
#include "tensors/safetensors.hpp"

namespace fmha {
namespace {

Rule rule_for(const Problem& problem, const RunOptions& options) {
  Rule rule{problem.prec, is_zero_mean(problem.init), std::nullopt};
  if (options.rtol || options.atol) {
    // The one not given is ck_tile's.
    constexpr double kDefault = 1e-2;
    rule.allclose = {options.rtol.value_or(kDefault), options.atol.value_or(kDefault)};
  }
  return rule;
}

Archive archive_of(const Operands& operands, const Result& result, bool has_lse) {
  const Problem& p = operands.problem();
  Archive archive;
  for (const Role role : roles_of(p.direction)) {
    if (role == Role::kLse && !has_lse) continue;
    archive.tensors.push_back({name_of(role), &operands[role], role == Role::kLse});
  }
  archive.lists["seqlens_q"].assign(p.b, static_cast<std::int32_t>(p.s));
  archive.lists["seqlens_k"].assign(p.b, static_cast<std::int32_t>(p.s_k));
  archive.metadata = {{"problem", shell_command(problem_arguments(p))},
                      {"backend", result.backend},
                      {"kernel", result.kernel}};
  return archive;
}

}  // namespace

Examiner::Examiner(const Operands& operands, const Oracle& oracle, const RunOptions& options)
    : operands_(operands),
      oracle_(oracle),
      options_(options),
      rule_(rule_for(operands.problem(), options)),
      dump_due_(!options.dump.empty()) {}

void Examiner::examine(Stage& stage, std::span<const Role> roles, Result& result) const {
  const auto start = std::chrono::steady_clock::now();
  for (const Role role : roles) {
    const Tensor& got = stage.fetch(role);
    if (!checking()) continue;
    const Verdict verdict = judge(name_of(role), got, oracle_.expected(role), rule_);
    result.checks.push_back(verdict.check);
    if (verdict.check.passed) continue;
    remark(result,
           result.status == Status::kFail ? verdict.check.name + " is wrong too" : verdict.message);
    result.status = Status::kFail;
  }
  if (!checking()) return;
  result.reference = oracle_.name();
  result.check_seconds +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void Examiner::dump(const Result& result, bool has_lse) {
  if (!std::exchange(dump_due_, false)) return;
  try {
    replace_file(options_.dump, {to_safetensors(archive_of(operands_, result, has_lse))});
  } catch (const std::system_error& error) {
    throw std::runtime_error(fmt::format("-dump={} cannot be written: {}; give another path",
                                         excerpt(options_.dump), error.code().message()));
  }
}

void remark(Result& result, const std::string& text) {
  result.message += (result.message.empty() ? "" : "; ") + text;
}

}  // namespace fmha
