// What --help and the man page both say.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command_table.hpp"

namespace fmha::cli {

inline constexpr std::string_view kPurpose =
    "Runs fused attention kernels, checks them against a float64 reference and times them.";

inline constexpr std::string_view kSyntax =
    "With no command, both directions run. -key=value and -key value are the same, with one dash "
    "or two. A bare boolean means 1, and the last of a repeated flag wins. Flags are shown with "
    "their defaults; COMMAND --help shows those of one command.";

struct FlagGroup {
  std::string_view name;  // for --help=NAME
  std::string_view title;
  std::string_view preface;  // may be empty
  std::vector<const FlagInfo*> flags;
};

struct Entry {
  std::string_view term, meaning;
};

// Every flag, once.
std::vector<FlagGroup> flag_groups();

std::string spelling_with_default(const FlagInfo& flag);

// Its meaning, its aliases and its environment variable.
std::string full_meaning(const FlagInfo& flag);

std::span<const Entry> examples();  // the terms are arguments
std::span<const Entry> exit_statuses();
std::span<const Entry> manual_pages();  // the terms are files of docs/

// With no `subject`, the common flags, or those of a `command` that has its own. Otherwise "all",
// a command, a group's name or a flag. Throws UsageError.
std::string help_text(const Command* command, std::string_view subject);

}  // namespace fmha::cli
