// Saved runs as a page, or in a format for a dashboard.
#include <fmt/core.h>

#include <filesystem>
#include <sstream>

#include "cli/commands.hpp"
#include "job/output.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "report/writer.hpp"

namespace fmha::cli {
namespace {

namespace fs = std::filesystem;

Format choose_format(const Flags& flags, const Settings& settings) {
  if (const auto given = flags.find("format"); given != flags.end()) {
    if (settings.format != Format::kTable && settings.format != Format::kCk) return settings.format;
    refuse(given->second, given->second.text,
           "is only for a live run; use html, csv, md or gbench");
  }
  const std::string ending = lower_case(fs::path(settings.output).extension().string());
  if (ending != ".json") return format_by_ending(settings.output, Format::kHtml);
  throw UsageError(fmt::format(
      "-o={} names JSON; add -format=gbench for Google Benchmark's, or use merge for a result file",
      excerpt(settings.output)));
}

std::string document(const std::vector<std::string>& files, Format format) {
  std::ostringstream text;
  const std::unique_ptr<reports::Writer> writer = reports::make_writer(format, text);
  for (const std::string& file : files) reports::write_run(read_results(file), *writer);
  writer->finish();
  return std::move(text).str();
}

}  // namespace

int report(const Invocation& call) {
  const Settings settings = read_settings(call.flags);
  const Format format = choose_format(call.flags, settings);
  if (call.files.empty()) {
    throw UsageError(
        "report needs a file that a run wrote with -jsonfile; use `fmha_bench report FILE... -o "
        "report.html`");
  }
  std::string path = settings.output;
  if (path.empty()) path = format == Format::kHtml ? "report.html" : "-";
  const Destination output{"o", path, FileKind::kReport};
  const Outputs outputs(call, settings, {output}, result_inputs(call.files));
  write_output(output, document(call.files, format), call.console.out);
  if (settings.output.empty() && path != "-") call.console.err << "wrote " << path << '\n';
  return kExitSuccess;
}

}  // namespace fmha::cli
