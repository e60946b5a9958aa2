#include "sweep/flags.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "problem/text.hpp"
#include "program/errors.hpp"
#include "sweep/example_77.hpp"
#include "sweep/models.hpp"
#include "sweep/settings.hpp"

namespace fmha {
namespace {

// The fewest insertions and deletions that turn `a` into `b`. A substitution counts as one of
// each, so that a typo is not drawn to a one-letter flag with which it shares nothing.
std::size_t distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t above = row[j];
      row[j] = letter == b[j - 1] ? diagonal : std::min(above, row[j - 1]) + 1;
      diagonal = above;
    }
  }
  return row.back();
}

// From 0 to 1. A longer or shorter form of a word, as "precision" is of "prec", counts as near.
double unlikeness(std::string_view a, std::string_view b) {
  const bool same_stem = std::min(a.size(), b.size()) > 2 && (a.starts_with(b) || b.starts_with(a));
  return (same_stem ? 0.5 : 1) * static_cast<double>(distance(a, b)) /
         static_cast<double>(a.size() + b.size());
}

// Empty if none is near.
std::string_view nearest_flag(std::string_view name) {
  constexpr double kTooUnlike = 0.3;  // two swapped letters of four are 0.25
  std::string_view nearest;
  double least = kTooUnlike;
  for (const FlagInfo* flag : all_flags()) {
    for (const std::string_view spelling : spellings_of(*flag)) {
      const double share = unlikeness(name, spelling);
      if (share >= least) continue;
      least = share;
      nearest = spelling;
    }
  }
  return nearest;
}

}  // namespace

std::vector<const FlagInfo*> all_flags() {
  std::vector<const FlagInfo*> flags = {&kDirectionFlag, &kModelFlag};
  for (const ProblemFlag& flag : problem_flags()) flags.push_back(&flag.info);
  for (const RunFlag& flag : run_flags()) flags.push_back(&flag.info);
  return flags;
}

std::vector<std::string_view> spellings_of(const FlagInfo& flag) {
  std::vector<std::string_view> spellings;
  if (!flag.aliases.empty()) spellings = split(flag.aliases, '|');
  spellings.insert(spellings.begin(), flag.name);
  for (const Translation& one : translations()) {
    if (one.flag == flag.name && std::ranges::count(spellings, one.spelling) == 0)
      spellings.push_back(one.spelling);
  }
  return spellings;
}

const FlagInfo& find_flag(std::string_view name) {
  const std::string lower = lower_case(name);
  for (const FlagInfo* flag : all_flags()) {
    if (std::ranges::count(spellings_of(*flag), lower) > 0) return *flag;
  }
  const std::string_view nearest = nearest_flag(excerpt(lower));
  if (nearest.empty()) {
    throw UsageError(fmt::format("unknown flag -{}; --help=all lists the flags", excerpt(name)));
  }
  throw UsageError(
      fmt::format("unknown flag -{}; the nearest is -{}, and --help=all lists them all",
                  excerpt(name), nearest));
}

bool is_switch(std::string_view name) {
  const Translation* const translation = find_translation(lower_case(name));
  return find_flag(name).kind == FlagKind::kBoolean ||
         (translation != nullptr && translation->stands_alone);
}

Value read_value(std::string_view spelling, std::string text, std::string_view place) {
  const std::string name = lower_case(spelling);
  Value value{std::move(text), fmt::format("{}-{}", place, name)};
  const Translation* const translation = find_translation(name);
  if (translation == nullptr) return value;
  value.implies = translation->implies;
  try {
    value.text = translation->translate(value.text);
  } catch (const BadValue& complaint) {
    refuse(value, value.text, complaint.what());
  }
  return value;
}

Flags overlay(Flags flags, const Flags& overrides) {
  if (overrides.contains("b")) flags.erase("tokens");
  if (overrides.contains("d") || overrides.contains("d_v")) {
    for (const std::string_view shorthand : {"dl", "dr"}) flags.erase(shorthand);
  }
  for (const auto& [name, value] : overrides) flags[name] = value;
  return flags;
}

std::optional<Value> chosen(const Flags& flags, const FlagInfo& flag) {
  if (const auto given = flags.find(flag.name); given != flags.end()) return given->second;
  const std::string variable(flag.variable);
  const char* const text = std::getenv(variable.c_str());
  if (text == nullptr || *text == '\0') return std::nullopt;
  return Value{text, variable};
}

std::optional<Value> value_of(const Flags& flags, const FlagInfo& flag) {
  if (auto value = chosen(flags, flag)) return value;
  if (flag.fallback.empty()) return std::nullopt;
  return Value{std::string(flag.fallback), fmt::format("-{}", flag.name)};
}

void refuse(const Value& value, std::string_view piece, std::string_view complaint) {
  const std::string part = piece == value.text ? "" : fmt::format(": '{}'", excerpt(piece));
  throw UsageError(fmt::format("{}={}{} {}", value.source, excerpt(value.text), part, complaint));
}

}  // namespace fmha
