// Flags as the user gave them: named, but not yet parsed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "problem/flags.hpp"

namespace fmha {

// The defaults that a spelling of CUTLASS's example 77 brings: those of its sizes, or one query.
enum class Implies { kNothing, kSizes, kDecode };

struct Value {
  std::string text;
  std::string source;  // how a message names it: "-s", "CK_REPEAT", "my.json: case 2: -s"
  Implies implies = Implies::kNothing;
};

using Flags = std::map<std::string_view, Value>;  // by FlagInfo::name

inline constexpr FlagInfo kDirectionFlag = {"direction", "fwd,bwd",
                                            "the leading word as a flag: fwd, bwd or both"};

// The direction, the problem flags and the run flags.
std::vector<const FlagInfo*> all_flags();

// Its name, then its aliases.
std::vector<std::string_view> spellings_of(const FlagInfo& flag);

// The flag that `name`, with no dashes, spells. Throws a UsageError that names the nearest one.
const FlagInfo& find_flag(std::string_view name);

// Whether the flag that `name` spells may stand alone, and then means 1.
bool is_switch(std::string_view name);

// What `text` means for the flag that `spelling` names. Messages put `place` before the flag.
Value read_value(std::string_view spelling, std::string text, std::string_view place = {});

// `flags`, with `overrides` in place of those of the same meaning.
Flags overlay(Flags flags, const Flags& overrides);

// What the user chose, by the flag or else by its environment variable.
std::optional<Value> chosen(const Flags& flags, const FlagInfo& flag);

// That, or else the flag's default if it has one.
std::optional<Value> value_of(const Flags& flags, const FlagInfo& flag);

// Throws a UsageError: `piece` of `value`, and then `complaint`, such as "is not a mask; use ...".
[[noreturn]] void refuse(const Value& value, std::string_view piece, std::string_view complaint);

}  // namespace fmha
