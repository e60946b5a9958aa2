#include "cli/sweep.hpp"

#include <fmt/core.h>

#include <string>
#include <unordered_set>

#include "cli/errors.hpp"
#include "problem/text.hpp"

namespace fmha::cli {
namespace {

constexpr ProblemFlag kDirection = {
    kDirectionFlag, [](Problem& p, std::string_view text) { p.direction = parse_direction(text); },
    nullptr};

// One flag and the values that it takes, each known to parse.
struct Axis {
  const ProblemFlag* flag;
  std::vector<std::string> values;
};

std::vector<std::string> split_list(std::string_view text, FlagKind kind) {
  std::vector<std::string_view> pieces = split(text, ',');
  if (pieces.size() > 1 && pieces.back().empty()) pieces.pop_back();
  std::vector<std::string> items;
  for (const std::string_view piece : pieces) {
    if (kind == FlagKind::kMask && !items.empty() && opens_window(items.back())) {
      items.back() += fmt::format(",{}", piece);
    } else {
      items.emplace_back(piece);
    }
  }
  return items;
}

// What one item of a list stands for.
std::vector<std::string> unfold(const ProblemFlag& flag, const std::string& item) {
  if (&flag == &kDirection && lower_case(item) == "both") return {"fwd", "bwd"};
  const std::size_t dots = item.find("..");
  if (flag.info.kind != FlagKind::kSize || dots == std::string::npos) return {item};

  const std::int64_t first = parse_integer(item.substr(0, dots), 1, kMaxSize);
  const std::int64_t last = parse_integer(item.substr(dots + 2), 1, kMaxSize);
  if (last < first) throw BadValue("runs downwards; put the smaller size first, as in 512..16k");
  std::vector<std::string> sizes;
  for (std::int64_t size = first; size <= last; size *= 2) sizes.push_back(std::to_string(size));
  return sizes;
}

Axis read_axis(const ProblemFlag& flag, const Value& value) {
  Axis axis{&flag, {}};
  Problem scratch;
  for (const std::string& item : split_list(value.text, flag.info.kind)) {
    try {
      for (std::string& text : unfold(flag, item)) {
        flag.set(scratch, text);
        axis.values.push_back(std::move(text));
      }
    } catch (const BadValue& complaint) {
      refuse(value, item, complaint.what());
    }
  }
  return axis;
}

std::vector<Axis> read_axes(const Flags& flags) {
  std::vector<Axis> axes;
  const auto add = [&](const ProblemFlag& flag) {
    if (const auto value = value_of(flags, flag.info)) axes.push_back(read_axis(flag, *value));
  };
  for (const ProblemFlag& flag : problem_flags()) add(flag);
  add(kDirection);
  return axes;
}

double count_cases(const std::vector<Axis>& axes) {
  double count = 1;
  for (const Axis& axis : axes) count *= static_cast<double>(axis.values.size());
  return count;
}

[[noreturn]] void refuse_size(const std::vector<Axis>& axes, double count) {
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

Problem make_case(const std::vector<Axis>& axes, std::size_t count, std::size_t index) {
  Problem problem;
  for (const auto& [flag, values] : axes) {
    count /= values.size();
    flag->set(problem, values[index / count % values.size()]);
  }
  return problem;
}

}  // namespace

std::vector<Problem> expand(const Suite& suite, const Flags& overrides, std::uint64_t drawn_seed) {
  double total = 0;
  for (const Flags& set : suite.sets) {
    const std::vector<Axis> axes = read_axes(overlay(overlay(suite.shared, set), overrides));
    total += count_cases(axes);
    if (total > kMaxCases) refuse_size(axes, total);
  }

  std::vector<Problem> problems;
  std::unordered_set<std::string> ids;
  for (const Flags& set : suite.sets) {
    const std::vector<Axis> axes = read_axes(overlay(overlay(suite.shared, set), overrides));
    const auto count = static_cast<std::size_t>(count_cases(axes));
    for (std::size_t index = 0; index < count; ++index) {
      Problem problem = make_case(axes, count, index);
      if (problem.seed == 0) problem.seed = drawn_seed;
      if (ids.insert(problem_id(problem)).second) problems.push_back(problem);
    }
  }
  return problems;
}

}  // namespace fmha::cli
