#include <fmt/core.h>

#include "cli/help.hpp"
#include "cli/manual/manual.hpp"
#include "program/version.hpp"
#include "sweep/models.hpp"
#include "sweep/suite.hpp"

namespace fmha::manual {
namespace {

// A line of roff that shows `text` as it is, so that flags can be searched for and pasted.
std::string line(std::string_view text) {
  std::string escaped = text.starts_with('.') ? "\\&" : "";
  for (const char c : text) {
    switch (c) {
      case '\\':
        escaped += "\\e";
        break;
      case '-':
        escaped += "\\-";
        break;
      case '\'':
        escaped += "\\(aq";
        break;
      case '`':
        escaped += "\\(ga";
        break;
      default:
        escaped += c;
    }
  }
  return escaped + '\n';
}

std::string item(std::string_view term, std::string_view meaning) {
  return ".TP\n.B\n" + line(term) + line(meaning);
}

std::string items(std::span<const cli::Entry> entries, std::string_view lead = {}) {
  std::string text;
  for (const auto& [term, meaning] : entries)
    text += item(fmt::format("{}{}", lead, term), meaning);
  return text;
}

std::string command_section() {
  std::string text = ".SH COMMANDS\n";
  for (const cli::Command& command : cli::commands()) {
    text +=
        item(fmt::format("{}{}{}", command.word, command.files.empty() ? "" : " ", command.files),
             command.meaning);
  }
  return text;
}

std::string flag_section() {
  std::string text =
      ".SH OPTIONS\n" + item("--help, -?", "show the common flags; -h is the head count") +
      item("--help=SUBJECT, help SUBJECT",
           "show all flags (all), one flag, a command, or a topic that --help names") +
      item("--version", "show the version and the commit");
  for (const auto& [name, title, preface, flags] : cli::flag_groups()) {
    text += ".SS " + line(title) + (preface.empty() ? "" : line(preface));
    for (const FlagInfo* flag : flags) {
      text += item(cli::spelling_with_default(*flag), cli::full_meaning(*flag));
    }
  }
  return text;
}

std::string built_in_sections() {
  std::string text = ".SH SUITES\n";
  for (const BuiltInSuite& suite : built_in_suites()) {
    text += item(suite.name, parse_suite(suite.json, suite.name).description);
  }
  text += ".SH MODELS\n";
  for (const Model& model : built_in_models()) {
    text += item(model.name, flags_text(model));
  }
  return text;
}

std::string environment_section() {
  std::string text = ".SH ENVIRONMENT\n";
  for (const FlagInfo* flag : all_flags()) {
    if (flag->variable.empty()) continue;
    text += item(flag->variable, fmt::format("replaces the default of -{}", flag->name));
  }
  return text;
}

}  // namespace

std::string man_page() {
  std::string text = fmt::format(R"(.TH FMHA_BENCH 1 "" "fmha_bench {}" "User Commands"
.nh
.ad l
.SH NAME
fmha_bench \- run, check and time fused multi-head attention kernels
.SH SYNOPSIS
.B fmha_bench
.RI [ COMMAND "] [" FILE "...] [" FLAGS ]
.SH DESCRIPTION
{}.PP
{})",
                                 kVersion, line(cli::kPurpose), line(cli::kSyntax));
  text += command_section() + flag_section() + built_in_sections();
  text += ".SH EXIT STATUS\n" + items(cli::exit_statuses()) + environment_section();
  text += ".SH EXAMPLES\n" + items(cli::examples(), "fmha_bench ");
  return text + ".SH SEE ALSO\nThe manual, in share/doc/fmha_bench/docs of the installation:\n" +
         items(cli::manual_pages());
}

}  // namespace fmha::manual
