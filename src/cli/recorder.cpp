#include "cli/recorder.hpp"

#include <algorithm>
#include <iterator>
#include <limits>

namespace fmha::cli {
namespace {

constexpr std::size_t kEnd = std::numeric_limits<std::size_t>::max();

}  // namespace

ResultRecorder::ResultRecorder(const Job& job, const Backends& backends, const RunRecord& run,
                               const Console& console, std::optional<Document> earlier)
    : backends_(backends), summary_(backends.front()->name) {
  if (job.settings.json) file_.emplace(job.settings.jsonfile, console.out, run);
  if (earlier) {
    unprinted_ = shard::take_finished(*earlier, job.problems, job.positions);
    file_->keep(earlier->head, earlier->texts);
  }
  for (const std::size_t position : job.positions) {
    if (!open_backends(position).empty()) open_.insert(position);
  }
  printer_.emplace(job, backends, run, console);
  progress_.emplace(console, open_.size());
  print_before(open_.empty() ? kEnd : *open_.begin());
}

Backends ResultRecorder::open_backends(std::size_t position) const {
  Backends open = backends_;
  if (const auto kept = unprinted_.find(position); kept != unprinted_.end()) {
    std::erase_if(open, [&](const fmha_backend* backend) {
      return std::ranges::count(kept->second, backend->name, &Result::backend) > 0;
    });
  }
  return open;
}

void ResultRecorder::add(std::size_t position, std::vector<Result> results,
                         const RunRecord& its_run) {
  progress_->advance();
  // First, so that a row that was seen is in the journal.
  if (file_) file_->add(results, its_run, position);
  failed_dumps_ += std::ranges::count_if(results, &Result::dump_failed);
  std::ranges::move(results, std::back_inserter(unprinted_[position]));
  open_.erase(position);
  print_before(open_.empty() ? kEnd : *open_.begin());
}

void ResultRecorder::finish(bool complete) {
  progress_->erase();
  if (file_) file_->finish(complete);
  print_before(kEnd);
  printer_->finish(summary_, complete);
}

void ResultRecorder::print_before(std::size_t position) {
  while (!unprinted_.empty() && unprinted_.begin()->first < position) {
    std::vector<Result> results = std::move(unprinted_.extract(unprinted_.begin()).mapped());
    std::ranges::stable_sort(results, {}, [&](const Result& result) {
      return std::ranges::find(backends_, result.backend, &fmha_backend::name) - backends_.begin();
    });
    summary_.add(results);
    printer_->print(results);
  }
}

}  // namespace fmha::cli
