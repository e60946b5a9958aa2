#include "tune/table.hpp"

#include <dirent.h>
#include <sys/file.h>

#include <algorithm>
#include <memory>
#include <tuple>

#include "problem/flags.hpp"
#include "problem/text.hpp"
#include "program/version.hpp"
#include "results/files.hpp"
#include "sweep/json_input.hpp"
#include "sweep/spec_file.hpp"

namespace fmha::tuning {
namespace {

namespace fs = std::filesystem;

constexpr int kTableVersion = 1;
constexpr std::size_t kMostMebibytes = 64;
constexpr std::string_view kWayOut = "give a table that `fmha_bench tune` wrote";

// Null where the key is absent. Its letter case does not count.
const Json& member(const Json& object, std::string_view key) {
  static const Json absent;
  if (!object.is_object()) return absent;
  for (const auto& item : object.items()) {
    if (lower_case(item.key()) == key) return item.value();
  }
  return absent;
}

[[noreturn]] void refuse(std::string_view key, std::string_view wanted) {
  throw UsageError(fmt::format(R"("{}" is not {}; {})", key, wanted, kWayOut));
}

std::string text_of(const Json& object, std::string_view key, bool needed) {
  const Json& value = member(object, key);
  if (value.is_string()) return value;
  if (needed || !value.is_null()) refuse(key, "a string");
  return "";
}

double number_of(const Json& object, std::string_view key) {
  constexpr double kLargest = 1e9;
  const Json& value = member(object, key);
  if (value.is_null()) return 0;
  if (!value.is_number() || value < 0 || value > kLargest) refuse(key, "a number from 0 to 10^9");
  return value;
}

Entry read_entry(const Json& json) {
  Entry entry{.device = text_of(json, "device", true),
              .backend = text_of(json, "backend", true),
              .id = respell_id(text_of(json, "id", true)),
              .sm_count = static_cast<int>(number_of(json, "sm_count")),
              .kernel = text_of(json, "kernel", false),
              .default_kernel = text_of(json, "default_kernel", false),
              .ms = number_of(json, "ms"),
              .default_ms = number_of(json, "default_ms")};
  if (const Json& spec = member(json, "spec"); !spec.is_null()) {
    const std::vector<compile::Spec> specs = expand_spec(spec);
    if (specs.size() != 1) refuse("spec", "one spec");
    entry.spec = specs.front();
  }
  return entry;
}

Table read_json(const Json& json) {
  const double version = number_of(json, "tuning_version");
  if (version < 1) refuse("tuning_version", "there");
  if (version > kTableVersion) {
    throw UsageError(fmt::format(
        "it has version {}, and this fmha_bench reads up to {}; use a newer one, or run tune again",
        version, kTableVersion));
  }
  const Json& entries = member(json, "entries");
  if (!entries.is_array()) refuse("entries", "a list");
  Table table;
  for (const Json& entry : entries) {
    const std::string place = fmt::format("entry {}", table.entries.size() + 1);
    table.entries.push_back(within(place, [&] { return read_entry(entry); }));
  }
  return table;
}

std::string entry_text(const Entry& entry) {
  nlohmann::ordered_json json = {{"id", entry.id},
                                 {"backend", entry.backend},
                                 {"device", entry.device},
                                 {"sm_count", entry.sm_count},
                                 {"kernel", nullptr},
                                 {"ms", entry.ms},
                                 {"default_kernel", entry.default_kernel},
                                 {"default_ms", entry.default_ms}};
  if (!entry.kernel.empty()) json["kernel"] = entry.kernel;
  if (entry.spec) {
    for (const auto& [key, word] : words_of(*entry.spec)) json["spec"][key] = word;
    for (const auto& [key, size] : entry.spec->sizes) json["spec"][key] = size;
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

void Table::put(Entry entry) {
  const auto key = [](const Entry& one) {
    return std::tie(one.id, one.backend, one.device, one.sm_count);
  };
  const auto old = std::ranges::find(entries, key(entry), key);
  (old != entries.end() ? *old : entries.emplace_back()) = std::move(entry);
}

Table read_table(std::string_view flag, const std::string& path) {
  const std::string text = read_text(flag, path, kMostMebibytes, kWayOut, kWayOut);
  return within(fmt::format("-{}={}", flag, excerpt(path)), [&] {
    return read_json(parse_json(text, "a tuning table", "`fmha_bench tune` writes"));
  });
}

Table table_to_extend(const std::string& path) {
  return has_contents(path) && !is_stream(path) ? read_table("o", path) : Table();
}

// The file is replaced, so the lock is on its directory. A file system with no such locks only
// loses the protection.
void add_to_file(const std::string& path, Entry entry) {
  const fs::path parent = resolve(path).parent_path();
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(parent.c_str()), closedir);
  if (directory) flock(dirfd(directory.get()), LOCK_EX);
  Table table = table_to_extend(path);
  table.put(std::move(entry));
  replace_file(path, {to_json(table)});
}

std::string to_json(const Table& table) {
  std::string entries;
  for (const Entry& entry : table.entries)
    entries += (entries.empty() ? "\n" : ",\n") + entry_text(entry);
  const Json tool = {{"version", kVersion}, {"commit", kCommit}};
  return fmt::format("{{\"tuning_version\":{},\"tool\":{},\"entries\":[{}\n]}}\n", kTableVersion,
                     tool.dump(), entries);
}

}  // namespace fmha::tuning
