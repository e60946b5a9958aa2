#include "sweep/sweep.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <string>
#include <unordered_set>

#include "problem/cache.hpp"
#include "problem/lengths.hpp"
#include "program/errors.hpp"
#include "sweep/axes.hpp"
#include "sweep/example_77.hpp"
#include "sweep/load.hpp"
#include "sweep/models.hpp"

namespace fmha {
namespace {

double count_cases(const std::vector<FlagAxis>& axes) {
  double count = 1;
  for (const FlagAxis& axis : axes) count *= static_cast<double>(axis.values.size());
  return count;
}

[[noreturn]] void refuse_size(const std::vector<FlagAxis>& axes, double count) {
  std::string factors;
  for (const auto& [flag, values] : axes) {
    if (values.size() == 1) continue;
    factors +=
        fmt::format("{} {} of -{}", factors.empty() ? ":" : " x", values.size(), flag->info.name);
  }
  throw UsageError(
      fmt::format("the sweep reaches {:.0f} cases{}; the limit is 1,000,000, so shorten a list or "
                  "split the run",
                  count, factors));
}

// What a case holds in memory: the lists that were given, and those that were made from them.
std::size_t count_lengths(const Problem& p) {
  const GivenLengths& given = p.given;
  std::size_t count = 0;
  for (const auto* list :
       {&given.s, &given.s_k, &given.s_qpad, &given.s_kpad, &given.q_eff_lens, &given.kv_eff_lens,
        &p.seqlens_q, &p.seqlens_k, &p.s_qpad, &p.s_kpad, &given.s_knew, &p.seqlens_knew}) {
    count += list->size();
  }
  return count;
}

[[noreturn]] void refuse_lengths(const Problem& problem) {
  throw UsageError(fmt::format(
      "at -b={} the sweep's cases list more than {} lengths together; use a smaller -b, or split "
      "the run",
      problem.b, kMaxLengths));
}

// The long values that making a set's cases reads, as often as it reads them.
double count_text(const Flags& flags, const std::vector<FlagAxis>& axes) {
  const auto if_long = [](const std::string& text) {
    constexpr std::size_t kShort = 256;
    return text.size() > kShort ? static_cast<double>(text.size()) : 0;
  };
  const double cases = count_cases(axes);
  double bytes = 0;
  for (const auto& [name, value] : flags) bytes += if_long(value.text);
  for (const auto& [flag, values] : axes) {
    for (const std::string& text : values)
      bytes += if_long(text) * cases / static_cast<double>(values.size());
  }
  return bytes;
}

// Calls `visit` with the whole flags of each set of the suite, once for each model of the set.
template <class Visit>
void for_each_set(const Suite& suite, const Flags& overrides, Visit visit) {
  for (const Flags& set : suite.sets) {
    for (const Flags& flags : stack_with_models({&suite.shared, &set, &overrides})) visit(flags);
  }
}

void check_size(const Suite& suite, const Flags& overrides) {
  double cases = 0, text = 0;
  for_each_set(suite, overrides, [&](const Flags& given) {
    const Load load(given);
    const std::vector<FlagAxis> axes = read_axes(load.flags());
    cases += count_cases(axes);
    if (cases > kMaxCases) refuse_size(axes, cases);
    text += count_text(load.flags(), axes);
    if (text <= kMaxTextBytes) return;
    throw UsageError(
        fmt::format("the sweep's cases repeat more than {} MiB of long values; shorten a list, or "
                    "split the run",
                    kMaxTextBytes >> 20));
  });
}

Problem make_case(const Flags& flags, const std::vector<FlagAxis>& axes, std::size_t count,
                  std::size_t index) {
  std::vector<std::pair<const ProblemFlag*, const std::string*>> choices;
  std::string_view keys;
  for (const auto& [flag, values] : axes) {
    count /= values.size();
    choices.emplace_back(flag, &values[index / count % values.size()]);
    if (flag->info.name == "s_k") keys = *choices.back().second;
  }
  const auto make = [&](const std::map<std::string_view, std::string>& defaults) {
    Problem problem;
    for (const auto& [flag, text] : choices) {
      const auto other = defaults.find(flag->info.name);
      flag->set(problem, other == defaults.end() ? *text : other->second);
    }
    return problem;
  };
  Problem draft = make({});
  const auto defaults = example_77_defaults(flags, draft, keys);
  return defaults.empty() ? draft : make(defaults);
}

}  // namespace

// Above 2^32, apart from the seeds that people type; below 2^53, so every JSON reader keeps it.
std::uint64_t draw_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>(1ULL << 32, 1ULL << 40)(entropy);
}

std::vector<Problem> expand(const Suite& suite, const Flags& overrides, std::uint64_t drawn_seed) {
  check_size(suite, overrides);
  std::vector<Problem> problems;
  std::unordered_set<std::string> ids;
  std::size_t lengths = 0;
  for_each_set(suite, overrides, [&](const Flags& given) {
    Load load(given);
    const Flags& flags = load.flags();
    const std::vector<FlagAxis> axes = read_axes(flags);
    const auto count = static_cast<std::size_t>(count_cases(axes));
    const bool directed = flags.contains(kDirectionFlag.name);
    std::unordered_set<std::string> admitted;
    for (std::size_t index = 0; index < count; ++index) {
      Problem problem = make_case(flags, axes, count, index);
      if (problem.seed == 0) problem.seed = drawn_seed;
      problem.names_init = flags.contains("init") && problem.init == Init::kNormal;
      if (problem.init == Init::kMaskedBias && !flags.contains("bias"))
        problem.bias = Bias::kMatrix;
      resolve_lengths(problem, flags.contains("b"));
      if (!directed && problem.direction == Direction::kBackward && !has_backward(problem))
        continue;
      lengths += count_lengths(problem);  // a repeated case takes as long to make
      if (lengths > kMaxLengths) refuse_lengths(problem);
      // Admitting reads the file, and may change the id.
      if (!problem.load.empty() && !admitted.insert(problem_id(problem)).second) continue;
      load.admit(problem);
      if (ids.insert(problem_id(problem)).second) problems.push_back(std::move(problem));
    }
  });
  return problems;
}

}  // namespace fmha
