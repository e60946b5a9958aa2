#include "results/saved.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "problem/text.hpp"
#include "results/document.hpp"
#include "results/files.hpp"

namespace fmha {
namespace {

namespace fs = std::filesystem;

template <class Parse>
auto read_with(Parse parse, const std::string& path) {
  try {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::system_error(errno, std::generic_category());
    if (fs::is_regular_file(path) && fs::file_size(path) > kMaxResultFileBytes) {
      throw BadResultFile(fmt::format("{} {}", excerpt(path), too_large_a_file()));
    }
    return parse(file, path);
  } catch (const std::system_error& error) {
    throw BadResultFile(fmt::format("{} cannot be read: {}; name a file that -jsonfile wrote",
                                    excerpt(path), error.code().message()));
  }
}

std::string describe_device(const SavedRun& run) {
  const DeviceFacts& device = run.record.device;
  const std::string sms = device.driver.empty() ? "" : fmt::format(", {} SMs", device.processors);
  return fmt::format("{} ({}{})", device.name, device.arch, sms);
}

}  // namespace

std::string name_of(const SavedRun& run) {
  return run.path.empty() ? "this run" : excerpt(run.path);
}

std::string too_large_a_file() {
  return fmt::format("is larger than {} GiB; split the sweep over several files",
                     kMaxResultFileBytes >> 30);
}

std::string to_text(const CaseKey& key) {
  return key.id + " on " + key.backend + (key.kernel.empty() ? "" : " (" + key.kernel + ")");
}

CaseKey key_of(const RunRecord& run, const SavedResult& result) {
  return {result.id, result.backend, run.by_kernel ? result.kernel : ""};
}

SavedRun read_results(const std::string& path) {
  if (has_contents(journal_of(path))) return read_document(path).run;
  return read_with(parse_results, path);
}

bool has_run(const Result& result) {
  return result.status != Status::kUnsupported && result.status != Status::kInvalid;
}

bool holds_cases_that_ran(const std::string& path) {
  try {
    return is_begun(path) && std::ranges::any_of(read_results(path).results, has_run);
  } catch (const BadResultFile&) {
    return true;
  }
}

std::string journal_of(const std::string& path) { return resolve(path).string() + ".journal"; }

bool is_begun(const std::string& path) {
  return has_contents(path) || has_contents(journal_of(path));
}

// A run writes its file before its journal, so a journal beside any other file was left behind.
// Only the file is forced to the disk, so after a power cut it may be ahead.
Document read_document(const std::string& path) {
  if (!has_contents(journal_of(path))) return read_with(parse_document, path);
  std::optional<Document> file;
  if (has_contents(path)) file = read_with(parse_document, path);
  if (file && file->run.complete) return std::move(*file);
  Document journal = read_with(parse_journal, journal_of(path));
  journal.run.path = path;
  const bool adds =
      !file || (file->head == journal.head && file->texts.size() < journal.texts.size());
  return std::move(adds ? journal : *file);
}

std::string why_devices_differ(const SavedRun& a, const SavedRun& b) {
  if (describe_device(a) == describe_device(b)) return "";
  return fmt::format("the device is {} in {} and {} in {}", excerpt(describe_device(a)), name_of(a),
                     excerpt(describe_device(b)), name_of(b));
}

std::string why_methods_differ(const SavedRun& a, const SavedRun& b) {
  const Method& first = a.record.method;
  const Method& second = b.record.method;
  if (first.timed != second.timed) {
    return fmt::format("nothing was timed in {}, unlike in {}", name_of(first.timed ? b : a),
                       name_of(first.timed ? a : b));
  }
  using Spell = std::string (*)(const Method&);
  constexpr Spell kFlags[] = {
      [](const Method& m) { return "-timer=" + m.timer; },
      [](const Method& m) { return fmt::format("-cache={}", m.cold_cache ? "cold" : "warm"); },
      [](const Method& m) { return fmt::format("-sustained={}", m.sustained_seconds); },
      [](const Method& m) { return fmt::format("-sm-count={}", m.sm_count); }};
  for (const Spell spell : kFlags) {
    if (!first.timed || spell(first) == spell(second)) continue;
    return fmt::format("the timing method has {} in {} and {} in {}", excerpt(spell(first)),
                       name_of(a), excerpt(spell(second)), name_of(b));
  }
  return "";
}

std::string why_builds_differ(const SavedRun& a, const SavedRun& b) {
  const auto spell = [](const SavedRun& run) {
    return run.record.build.empty() ? "unknown" : excerpt(run.record.build);
  };
  if (a.record.build == b.record.build) return "";
  return fmt::format("the executable's build is {} in {} and {} in {}", spell(a), name_of(a),
                     spell(b), name_of(b));
}

std::string why_versions_differ(const SavedRun& a, const SavedRun& b) {
  for (const BackendRecord& first : a.record.backends) {
    for (const BackendRecord& second : b.record.backends) {
      if (first.name != second.name || first.version == second.version) continue;
      return fmt::format("the version of {} is '{}' in {} and '{}' in {}", excerpt(first.name),
                         excerpt(first.version), name_of(a), excerpt(second.version), name_of(b));
    }
  }
  return "";
}

}  // namespace fmha
