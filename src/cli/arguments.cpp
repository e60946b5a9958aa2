#include "cli/arguments.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>

#include "problem/text.hpp"
#include "program/errors.hpp"

namespace fmha::cli {
namespace {

// Negative numbers and a lone dash are values.
bool is_flag(std::string_view word) {
  if (word.size() < 2 || word[0] != '-') return false;
  return std::isdigit(static_cast<unsigned char>(word[1])) == 0 && word[1] != '.';
}

// CLI11 reads one dash as a cluster of letters, and takes the next flag for a missing value. So it
// is handed each flag with two dashes, and only once a value is sure to be there.
std::string respell(std::string_view word, bool value_follows) {
  word.remove_prefix(word.starts_with("--") ? 2 : 1);
  if (word == "version") return "--version";

  const std::string_view name = word.substr(0, word.find('='));
  const FlagInfo& flag = find_flag(name);
  const std::string_view rest = word.substr(name.size());
  const bool bare = rest.empty() && !value_follows;
  if (bare && is_switch(name)) return fmt::format("--{}=1", lower_case(name));
  if (bare || rest == "=") {
    throw UsageError(fmt::format("-{} needs a value ({}); write -{}=VALUE, or see --help", name,
                                 flag.meaning, name));
  }
  return fmt::format("--{}{}", lower_case(name), rest);
}

// A switch may stand alone before a file's name.
bool takes_as_value(std::string_view flag, std::string_view word) {
  flag.remove_prefix(flag.starts_with("--") ? 2 : 1);
  if (flag.find('=') != std::string_view::npos) return false;
  if (flag == "help" || flag == "?" || flag == "version") return false;
  if (!is_switch(flag)) return true;
  constexpr std::string_view kValues[] = {"0",     "1",   "2",  "auto", "true",
                                          "false", "yes", "no", "on",   "off"};
  return std::ranges::count(kValues, lower_case(word)) > 0;
}

// Moves the files out of `words`.
std::vector<std::string> take_files(std::vector<std::string>& words) {
  std::vector<std::string> files, rest;
  const auto end = std::ranges::find(words, "--");
  for (auto word = words.begin(); word != end; ++word) {
    const bool after_flag = word != words.begin() && is_flag(word[-1]);
    const bool is_file = !is_flag(*word) && !(after_flag && takes_as_value(word[-1], *word));
    (is_file ? files : rest).push_back(*word);
  }
  if (end != words.end()) files.insert(files.end(), end + 1, words.end());
  words = std::move(rest);
  return files;
}

// Moves a request for help out of `words`, and returns its subject.
std::optional<std::string> take_help(std::vector<std::string>& words) {
  std::optional<std::string> subject;
  for (auto word = words.begin(); word != words.end();) {
    const std::string_view name = std::string_view(*word).substr(0, word->find('='));
    if (name != "--help" && name != "-help" && name != "-?" && name != "--?") {
      ++word;
      continue;
    }
    const bool is_bare = name.size() == word->size();
    const bool value_follows = is_bare && word + 1 != words.end() && !is_flag(word[1]);
    subject = value_follows ? word[1] : word->substr(is_bare ? name.size() : name.size() + 1);
    word = words.erase(word, word + (value_follows ? 2 : 1));
  }
  return subject;
}

}  // namespace

Arguments parse_arguments(std::vector<std::string> words, bool takes_files) {
  Arguments arguments;
  if (takes_files) arguments.files = take_files(words);
  arguments.help = take_help(words);
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  app.add_flag_callback("--version", [&] { arguments.version = true; });
  for (const FlagInfo* flag : all_flags()) {
    for (const std::string_view spelling : spellings_of(*flag)) {
      app.add_option(fmt::format("--{}", spelling))->take_last();
    }
  }

  std::vector<std::string> respelled;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const bool value_follows =
        i + 1 < words.size() && !words[i + 1].empty() && !is_flag(words[i + 1]);
    respelled.push_back(is_flag(words[i]) ? respell(words[i], value_follows) : words[i]);
  }
  std::reverse(respelled.begin(), respelled.end());  // CLI11 takes words from the back
  try {
    app.parse(respelled);
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (const auto stray = app.remaining(); !stray.empty()) {
    throw UsageError(fmt::format(
        "'{}' belongs to no flag; write flags as -key=value, lists with commas and no spaces, and "
        "the command first",
        excerpt(stray.front())));
  }
  for (const CLI::Option* option : app.parse_order()) {
    const std::string& spelling = option->get_single_name();
    if (spelling == "version") continue;
    arguments.flags[find_flag(spelling).name] = read_value(spelling, option->results().back());
  }
  return arguments;
}

}  // namespace fmha::cli
