// The file that `tune` writes and -tuning reads. docs/guide/compiling.md describes it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compile/spec.hpp"

namespace fmha::tuning {

struct Entry {
  std::string device, backend;
  std::string id;  // shape_id()
  int sm_count = 0;
  std::string kernel = {};  // empty where none beat the backend's own choice
  std::optional<compile::Spec> spec = {};
  std::string default_kernel = {};
  double ms = 0, default_ms = 0;  // 0 where there is none
};

struct Table {
  std::vector<Entry> entries;

  void put(Entry entry);  // in the place of one for the same problem
};

// Throws UsageError, which names `flag`.
Table read_table(std::string_view flag, const std::string& path);

// What -o holds already, if anything. Throws as read_table().
Table table_to_extend(const std::string& path);

// Keeps what other runs add meanwhile. Throws likewise, or std::system_error.
void add_to_file(const std::string& path, Entry entry);

std::string to_json(const Table& table);

}  // namespace fmha::tuning
