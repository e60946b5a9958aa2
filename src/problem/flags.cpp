#include "problem/flags.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "problem/text.hpp"

namespace fmha {
namespace {

using Size = std::int64_t Problem::*;

template <Size Field, std::int64_t Least>
constexpr ProblemFlag size_flag(std::string_view name, std::string_view fallback,
                                std::string_view meaning) {
  return {
      {name, fallback, meaning, FlagKind::kSize},
      [](Problem& p, std::string_view text) { p.*Field = parse_integer(text, Least, kMaxSize); },
      [](const Problem& p) -> FlagValue { return p.*Field; },
      Shown::kAlways};
}

// A size that equals `Leader` unless it is given.
template <Size Field, Size Leader>
constexpr ProblemFlag following_flag(std::string_view name, std::string_view meaning) {
  return {{name, "-1", meaning, FlagKind::kSize},
          [](Problem& p, std::string_view text) {
            const std::int64_t size = parse_integer(text, -1, kMaxSize);
            p.*Field = size < 0 ? p.*Leader : size;
          },
          [](const Problem& p) -> FlagValue { return p.*Field; }};
}

template <auto Field>
constexpr ProblemFlag boolean_flag(std::string_view name, std::string_view fallback,
                                   std::string_view meaning) {
  return {{name, fallback, meaning, FlagKind::kBoolean},
          [](Problem& p, std::string_view text) {
            p.*Field = static_cast<std::decay_t<decltype(p.*Field)>>(parse_boolean(text));
          },
          [](const Problem& p) -> FlagValue { return static_cast<std::int64_t>(p.*Field); }};
}

template <auto Field, auto Parse>
constexpr ProblemFlag text_flag(FlagInfo info) {
  return {info, [](Problem& p, std::string_view text) { p.*Field = Parse(text); },
          [](const Problem& p) -> FlagValue { return to_text(p.*Field); }};
}

constexpr ProblemFlag kFlags[] = {
    size_flag<&Problem::b, 1>("b", "2", "batch size"),
    size_flag<&Problem::h, 1>("h", "8", "query heads"),
    following_flag<&Problem::h_k, &Problem::h>("h_k", "key and value heads; -1: as -h"),
    size_flag<&Problem::s, 0>("s", "3328", "query length; 0 is legal"),
    following_flag<&Problem::s_k, &Problem::s>("s_k", "key length; -1: as -s"),
    size_flag<&Problem::d, 1>("d", "128", "head dim of Q and K"),
    following_flag<&Problem::d_v, &Problem::d>("d_v", "head dim of V; -1: as -d"),
    {{"tokens", "", "sets -b to tokens / s, rounded down, and at least 1", FlagKind::kSize},
     [](Problem& p, std::string_view text) {
       const std::int64_t tokens = parse_integer(text, 1, kMaxSize);
       p.b = p.s > 0 ? std::max<std::int64_t>(tokens / p.s, 1) : 1;
     },
     [](const Problem& p) -> FlagValue { return p.b * p.s; },
     Shown::kNever},
    text_flag<&Problem::prec, parse_precision>({"prec", "fp16", "fp16 or bf16"}),
    text_flag<&Problem::mask, parse_mask>(
        {"mask", "0",
         "0 none; 1 or t causal from the top left; 2 or b causal from the bottom right; windows "
         "t:L,R b:L,R xt:W xb:W g:Y,X",
         FlagKind::kMask}),
    boolean_flag<&Problem::iperm>("iperm", "1", "inputs as b,h,s,d (1) or b,s,h,d (0)"),
    boolean_flag<&Problem::operm>("operm", "1", "outputs as b,h,s,d (1) or b,s,h,d (0)"),
    {{"scale", "0", "multiplies q . k; 0: 1 / sqrt(d)", FlagKind::kText, "scale_s"},
     [](Problem& p, std::string_view text) { p.scale = parse_real(text); },
     [](const Problem& p) -> FlagValue { return softmax_scale(p); }},
    boolean_flag<&Problem::lse>("lse", "0", "the timed forward also writes the log-sum-exp"),
    text_flag<&Problem::init, parse_init>(
        {"init", "nf",
         "nf N(0,1); uf or 1 U(0,1); ui or 0 integers in -2..2; ni normal integers; tf or 2 "
         "trigonometric"}),
    {{"seed", "11939", "of the inputs; 0 draws one and reports it", FlagKind::kText, "",
      "FMHA_SEED"},
     [](Problem& p, std::string_view text) { p.seed = parse_seed(text); },
     [](const Problem& p) -> FlagValue { return p.seed; }},
};

bool notable(const ProblemFlag& flag, const Problem& problem) {
  if (flag.shown != Shown::kUnlessDefault) return flag.shown == Shown::kAlways;
  Problem plain = problem;
  flag.set(plain, flag.info.fallback);
  return plain != problem;
}

std::string value_text(const ProblemFlag& flag, const Problem& problem) {
  return std::visit([](const auto& value) { return fmt::to_string(value); }, flag.get(problem));
}

}  // namespace

std::span<const ProblemFlag> problem_flags() { return kFlags; }

std::vector<Label> labels(const Problem& problem) {
  std::vector<Label> all = {{"direction", to_text(problem.direction)}};
  for (const ProblemFlag& flag : kFlags) {
    if (flag.shown == Shown::kNever) continue;
    all.push_back({flag.info.name, value_text(flag, problem), notable(flag, problem)});
  }
  return all;
}

std::string problem_id(const Problem& problem) {
  std::string id = to_text(problem.direction);
  for (const ProblemFlag& flag : kFlags) {
    if (!notable(flag, problem)) continue;
    id += fmt::format("/{}={}", flag.info.name, value_text(flag, problem));
  }
  return id;
}

std::vector<std::string> problem_arguments(const Problem& problem) {
  std::vector<std::string> words = {to_text(problem.direction)};
  for (const ProblemFlag& flag : kFlags) {
    if (!notable(flag, problem) && flag.info.variable.empty()) continue;
    words.push_back(fmt::format("-{}={}", flag.info.name, value_text(flag, problem)));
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
