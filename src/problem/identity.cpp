// A problem's labels, id and command.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "problem/flags.hpp"
#include "problem/length_list.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

std::string own_text(const ProblemFlag& flag, const Problem& problem) {
  if (flag.spell != nullptr) return flag.spell(problem);
  if (flag.get == nullptr) return "";
  return std::visit([](const auto& value) { return fmt::format("{}", value); }, flag.get(problem));
}

std::string value_text(const ProblemFlag& flag, const Problem& problem) {
  return lacked_or(problem, flag.info.name, own_text(flag, problem));
}

bool notable(const ProblemFlag& flag, const Problem& problem) {
  if (std::ranges::count(problem.lacks, flag.info.name, &Lack::flag) > 0) return true;
  if (flag.shown != Shown::kUnlessDefault) return flag.shown == Shown::kAlways;
  if (flag.at_default != nullptr) return !flag.at_default(problem);
  return value_text(flag, problem) != flag.info.fallback;
}

std::string respell_flag(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  const auto flags = problem_flags();
  const auto flag = std::ranges::find(flags, name, [](auto& one) { return one.info.name; });
  if (flag == flags.end() || name == word || !takes_lengths(flag->info)) return std::string(word);
  try {
    const char separator = flag->info.kind == FlagKind::kBatch ? ',' : ':';
    return fmt::format("{}={}", name, respell_lengths(word.substr(name.size() + 1), separator));
  } catch (const BadValue&) {
    return std::string(word);
  }
}

}  // namespace

std::string lacked_or(const Problem& problem, std::string_view flag, std::string otherwise) {
  const auto lack = std::ranges::find(problem.lacks, flag, &Lack::flag);
  if (lack == problem.lacks.end()) return otherwise;
  return lack->text;
}

Problem without_file(Problem problem) {
  problem.load.clear();
  problem.load_axes.reset();
  problem.load_ignore.clear();
  problem.flags_of_file.clear();
  return problem;
}

std::vector<Label> labels(const Problem& problem) {
  std::vector<Label> all = {{"direction", to_text(problem.direction)}};
  for (const ProblemFlag& flag : problem_flags()) {
    if (flag.shown == Shown::kNever) continue;
    all.push_back({flag.info.name, value_text(flag, problem), notable(flag, problem)});
  }
  return all;
}

std::string problem_id(const Problem& problem) {
  std::string id = to_text(problem.direction);
  for (const ProblemFlag& flag : problem_flags()) {
    if (!notable(flag, problem)) continue;
    id += fmt::format("/{}={}", flag.info.name, value_text(flag, problem));
  }
  return id;
}

// The lists come before -load, whose path may hold anything.
std::string respell_id(std::string_view id) {
  const std::size_t end = std::min(id.find("/load="), id.size());
  std::vector<std::string> words;
  for (const std::string_view word : split(id.substr(0, end), '/')) {
    words.push_back(respell_flag(word));
  }
  return fmt::format("{}{}", fmt::join(words, "/"), id.substr(end));
}

std::string shape_id(const Problem& problem) {
  const Problem usual;
  Problem shape = without_file(problem);
  shape.init = usual.init;
  shape.q_style = shape.k_style = shape.v_style = shape.do_style = usual.q_style;
  shape.drop_seed = usual.drop_seed;
  shape.drop_offset = usual.drop_offset;
  const bool seed_may_shape = !problem.seqlens_q.empty() || !problem.seqlens_k.empty() ||
                              problem.mask.pattern == Pattern::kBlocks || problem.topk > 0;
  if (!seed_may_shape) shape.seed = usual.seed;
  return problem_id(shape);
}

std::vector<std::string> problem_arguments(const Problem& problem) {
  std::vector<std::string> words = {to_text(problem.direction)};
  for (const ProblemFlag& flag : problem_flags()) {
    const FlagInfo& info = flag.info;
    const bool overrules_file = std::ranges::count(problem.flags_of_file, info.name) > 0;
    if (notable(flag, problem) || !info.variable.empty() ||
        (overrules_file && info.fallback.empty())) {
      words.push_back(fmt::format("-{}={}", info.name, value_text(flag, problem)));
    } else if (overrules_file || (info.name == "init" && problem.names_init)) {
      words.push_back(fmt::format("-{}={}", info.name, info.fallback));
    }
  }
  return words;
}

std::string shell_quote(std::string_view word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos) {
    return std::string(word);
  }
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string shell_command(const std::vector<std::string>& words) {
  std::string command;
  for (const std::string& word : words) {
    command.append(command.empty() ? "" : " ").append(shell_quote(word));
  }
  return command;
}

}  // namespace fmha
