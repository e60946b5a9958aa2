#include "sweep/json_input.hpp"

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "problem/text.hpp"

namespace fmha {
namespace {

std::string scalar_text(const Json& value, std::string_view name) {
  if (value.is_string() && !value.get_ref<const std::string&>().empty()) return value;
  if (value.is_boolean()) return value.get<bool>() ? "1" : "0";
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  if (value.is_number()) return value.dump();
  throw UsageError(fmt::format("{} has {} for a value; use a number, a string or a list of them",
                               name, value.is_string() ? "\"\"" : value.type_name()));
}

}  // namespace

std::string read_text(std::string_view flag, const std::string& path, std::size_t most_mebibytes,
                      std::string_view if_unreadable, std::string_view if_large) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 1 << 16> block{}; file && text.size() <= most_mebibytes << 20;) {
    file.read(block.data(), block.size());
    text.append(block.data(), static_cast<std::size_t>(file.gcount()));
  }
  if (!file.is_open() || file.bad()) {
    const std::string cause = std::strerror(errno);
    throw UsageError(
        fmt::format("-{}={} cannot be read: {}; {}", flag, excerpt(path), cause, if_unreadable));
  }
  if (text.size() <= most_mebibytes << 20) return text;
  throw UsageError(fmt::format("-{}={} is larger than {} MiB; {}", flag, excerpt(path),
                               most_mebibytes, if_large));
}

Json parse_json(std::string_view text, std::string_view kind, std::string_view example) {
  try {
    return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    throw UsageError(fmt::format("{}; {} is JSON in UTF-8, such as {}",
                                 excerpt(what.substr(what.find("] ") + 2)), kind, example));
  }
}

std::string value_text(const Json& value, std::string_view name) {
  if (!value.is_array()) return scalar_text(value, name);
  if (value.empty()) throw UsageError(fmt::format("{} has an empty list; give it a value", name));
  std::string text;
  for (const Json& item : value) text += (text.empty() ? "" : ",") + scalar_text(item, name);
  return text;
}

}  // namespace fmha
