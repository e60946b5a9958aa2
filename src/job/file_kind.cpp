#include "job/file_kind.hpp"

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "problem/text.hpp"
#include "results/files.hpp"

namespace fmha {
namespace {

std::string start_of(const std::string& path) {
  constexpr std::size_t kBytes = 1 << 18;
  std::string start(kBytes, '\0');
  std::ifstream file(path, std::ios::binary);
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  return start;
}

// The keys of the first JSON value, as far as it is whole: "/a", "/a/b" and, in a list, "//b".
std::set<std::string> keys_of(std::string_view text) {
  using nlohmann::json;
  std::set<std::string> keys;
  std::string outer;
  const auto note = [&](int depth, json::parse_event_t event, const json& value) {
    if (event == json::parse_event_t::key && depth <= 2) {
      const std::string key = '/' + lower_case(value.get_ref<const std::string&>());
      keys.insert(depth == 1 ? outer = key : (outer.empty() ? "/" : outer) + key);
    }
    return true;
  };
  std::ignore = json::parse(text, note, /*allow_exceptions=*/false, /*ignore_comments=*/true);
  return keys;
}

// The length of the header, which is far below 4 GiB, and then its JSON.
bool is_safetensors(std::string_view start) {
  return start.size() > sizeof(std::uint64_t) &&
         start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

FileKind kind_of_json(std::string_view start) {
  const std::set<std::string> keys = keys_of(start);
  const auto has = [&](const char* key) { return keys.contains(key); };
  if (has("/tuning_version")) return FileKind::kTuning;
  if (has("/controls") || (has("/schema_version") && has("/passed"))) return FileKind::kSelftest;
  if (has("/schema_version") || has("/results") || has("/nhead")) return FileKind::kResults;
  if (has("/benchmarks")) return FileKind::kReport;
  const bool is_list = !keys.empty() && keys.begin()->starts_with("//");
  return is_list || has("/cases") || has("/flags") || has("/specs") ? FileKind::kList
                                                                    : FileKind::kForeign;
}

}  // namespace

FileKind kind_of(const std::string& path) {
  if (!has_contents(path)) return FileKind::kForeign;
  const std::string start = start_of(path);
  if (start.starts_with("\177ELF")) return FileKind::kCode;
  if (is_safetensors(start)) {
    const std::set<std::string> keys = keys_of(start.substr(sizeof(std::uint64_t)));
    return keys.contains("/__metadata__/kernel") ? FileKind::kDump : FileKind::kTensors;
  }
  const std::string ending = lower_case(resolve(path).extension().string());
  const FileKind kind = kind_of_json(start);
  if (kind == FileKind::kResults && ending == ".journal") return FileKind::kJournal;
  if (kind != FileKind::kForeign) return kind;
  if (ending == ".py") return FileKind::kCode;
  return ending == ".html" || ending == ".csv" || ending == ".md" ? FileKind::kReport : kind;
}

std::string_view to_text(FileKind kind) {
  // In the order of the enumerators.
  constexpr std::string_view kNames[] = {"a file",
                                         "a result file",
                                         "the journal of a result file",
                                         "selftest's findings",
                                         "a tuning table",
                                         "a suite or a list of specs",
                                         "a dump",
                                         "tensors that are no dump",
                                         "a plugin or a program",
                                         "a report"};
  return kNames[static_cast<int>(kind)];
}

}  // namespace fmha
