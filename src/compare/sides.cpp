#include "compare/sides.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "problem/text.hpp"
#include "program/errors.hpp"
#include "results/files.hpp"

namespace fmha::gate {

Runs read_side(const std::string& list) {
  std::error_code absent;
  std::vector<std::string_view> paths = {list};
  if (!std::filesystem::exists(list, absent)) paths = split(list, ',');
  std::erase(paths, "");
  if (paths.empty()) throw UsageError(fmt::format("'{}' names no file; give one", excerpt(list)));
  Runs runs;
  for (const std::string_view name : paths) {
    const std::string path(name);
    if (std::ranges::any_of(runs, [&](const auto& run) { return is_same_file(run.path, path); })) {
      throw UsageError(fmt::format(
          "{} is twice on one side, which would pass for a run with no noise; give it once",
          excerpt(path)));
    }
    runs.push_back(read_results(path));
  }
  return runs;
}

std::string find_peer(const SavedRun& run, const std::string& name) {
  std::set<std::string> backends;
  for (const SavedResult& result : run.results) {
    if (lower_case(result.backend) == lower_case(name)) return result.backend;
    backends.insert(result.backend);
  }
  throw UsageError(fmt::format(
      "-relative-to={}, but {} has no result of that backend{}; run each side with both, as in "
      "-backend=native,cudnn",
      excerpt(name), excerpt(run.path),
      backends.empty() ? ""
                       : ", only of " + excerpt(alternatives({backends.begin(), backends.end()}))));
}

void check_comparable(const SavedRun& first, const SavedRun& run) {
  std::string reason = why_devices_differ(first, run);
  if (reason.empty()) reason = why_methods_differ(first, run);
  if (reason.empty()) return;
  throw UsageError(fmt::format(
      "these times cannot be compared: {}; measure both alike, or compare ratios to a peer that "
      "both ran, with -relative-to=BACKEND",
      reason));
}

}  // namespace fmha::gate
