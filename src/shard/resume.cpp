#include "shard/resume.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "problem/flags.hpp"
#include "problem/text.hpp"
#include "shard/join.hpp"

namespace fmha::shard {
namespace {

// A run of the whole sweep may finish any part of it, such as a merge that lacks a shard.
std::string why_not_its_shard(const SavedRun& earlier, const Shards& now) {
  const Shards& then = earlier.record.shards;
  if (now.count == 1 || (now.indices == then.indices && now.sweep == then.sweep)) return "";
  return fmt::format("{} is not shard {}/{} of this sweep", excerpt(earlier.path),
                     now.indices.front(), now.count);
}

}  // namespace

std::optional<Document> read_earlier(const std::string& path) {
  if (!is_begun(path)) return std::nullopt;
  return read_document(path);
}

void check_resumable(const SavedRun& earlier, const RunRecord& run) {
  const SavedRun now = as_saved(run);
  std::string why = why_not_one_file(earlier, now);
  if (why.empty()) why = why_builds_differ(earlier, now);
  if (why.empty()) why = why_not_its_shard(earlier, run.shards);
  for (const BackendRecord& backend : earlier.record.backends) {
    if (!why.empty() || std::ranges::count(run.backends, backend.name, &BackendRecord::name) > 0) {
      continue;
    }
    why = fmt::format("{} has the backend {}, and this run does not", excerpt(earlier.path),
                      excerpt(backend.name));
  }
  if (why.empty()) return;
  throw BadResultFile(fmt::format(
      "-resume cannot go on: {}; run as the file was made, or name another -jsonfile", why));
}

ResultsAt take_finished(Document& earlier, const std::vector<Problem>& sweep,
                        const Positions& positions) {
  std::unordered_map<std::string, std::size_t> position_of;
  for (const std::size_t position : positions) position_of[problem_id(sweep[position])] = position;
  ResultsAt finished;
  for (std::size_t i = 0; i < earlier.texts.size(); ++i) {
    SavedResult& saved = earlier.run.results[i];
    const auto found = position_of.find(saved.id);
    earlier.texts[i].position = found == position_of.end() ? sweep.size() : found->second;
    if (found == position_of.end()) continue;
    saved.problem = sweep[found->second];
    finished[found->second].push_back(std::move(static_cast<Result&>(saved)));
  }
  earlier.run.results.clear();
  return finished;
}

}  // namespace fmha::shard
