// The small JSON files that users write. Everything here throws UsageError.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "program/errors.hpp"

namespace fmha {

using Json = nlohmann::json;

// The file that -flag names. The last two are the ways out.
std::string read_text(std::string_view flag, const std::string& path, std::size_t most_mebibytes,
                      std::string_view if_unreadable, std::string_view if_large);

// nlohmann/json parses and frees without recursion, so deep nesting is only a wrong shape, as long
// as the caller copies and dumps no value whose shape it has not checked.
Json parse_json(std::string_view text, std::string_view kind, std::string_view example);

// A number, string or boolean as a flag would have it; a list of them, with commas. Messages call
// it `name`.
std::string value_text(const Json& value, std::string_view name);

// Runs `read`, and puts `place` in front of its complaint.
template <class Read>
auto within(std::string_view place, Read read) {
  try {
    return read();
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", place, error.what()));
  }
}

}  // namespace fmha
