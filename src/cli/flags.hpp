// Flags as the user gave them: named, but not yet parsed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "problem/flags.hpp"

namespace fmha::cli {

struct Value {
  std::string text;
  std::string source;  // how a message names it: "-s", "CK_REPEAT", "my.json: case 2: -s"
};

using Flags = std::map<std::string_view, Value>;  // by FlagInfo::name

inline constexpr FlagInfo kDirectionFlag = {"direction", "fwd,bwd",
                                            "the leading word as a flag: fwd, bwd or both"};

// The direction, the problem flags and the run flags.
std::vector<const FlagInfo*> all_flags();

// The flag that `name`, with no dashes, spells. Throws a UsageError that names the nearest one.
const FlagInfo& find_flag(std::string_view name);

// `flags`, with `overrides` in place of those of the same meaning.
Flags overlay(Flags flags, const Flags& overrides);

// What the user chose, by the flag or else by its environment variable.
std::optional<Value> chosen(const Flags& flags, const FlagInfo& flag);

// That, or else the flag's default if it has one.
std::optional<Value> value_of(const Flags& flags, const FlagInfo& flag);

// Throws a UsageError: `piece` of `value`, and then `complaint`, such as "is not a mask; use ...".
[[noreturn]] void refuse(const Value& value, std::string_view piece, std::string_view complaint);

}  // namespace fmha::cli
