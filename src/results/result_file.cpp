#include "results/result_file.hpp"

#include <algorithm>
#include <iterator>
#include <optional>
#include <ostream>
#include <utility>

#include "results/json.hpp"

namespace fmha {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kBlockBytes = 1 << 18;

class Output {
 public:
  Output(const std::string& path, std::ostream& standard_output)
      : standard_output_(standard_output) {
    if (path != "-") file_.emplace(path);
  }

  void write(std::string_view text) {
    block_ += text;
    if (block_.size() >= kBlockBytes) flush();
  }

  void finish() {
    flush();
    if (file_) file_->publish();
  }

 private:
  void flush() {
    if (file_) {
      file_->append(block_);
    } else {
      standard_output_ << block_ << std::flush;
    }
    block_.clear();
  }

  std::ostream& standard_output_;
  std::optional<Draft> file_;
  std::string block_;
};

}  // namespace

// Results are serialised once, so the run's object is reopened to take them.
void write_document(const std::string& path, std::ostream& standard_output, std::string head,
                    bool complete, std::size_t count,
                    const std::function<std::string(std::size_t)>& result) {
  Output output(path, standard_output);
  head.back() = ',';
  output.write(head + "\n\"complete\":" + (complete ? "true" : "false") + ",\"results\":[");
  for (std::size_t i = 0; i < count; ++i) {
    output.write(i == 0 ? "\n" : ",\n");
    output.write(result(i));
  }
  output.write("\n]}\n");
  output.finish();
}

ResultFile::ResultFile(std::string path, std::ostream& standard_output, const RunRecord& run,
                       Clock::duration interval)
    : path_(std::move(path)), standard_output_(standard_output), run_(run), interval_(interval) {
  if (path_ == "-" || is_stream(path_)) return;
  journal_path_ = journal_of(path_);
  if (!is_begun(path_)) begin();
}

void ResultFile::keep(const std::string& head, const std::vector<ResultText>& results) {
  earlier_head_ = head;
  store(results);
  begin();
}

void ResultFile::add(std::span<const Result> results, const RunRecord& its_run,
                     std::size_t position) {
  const auto stated = run_.shards.count > 1 ? std::optional(position) : std::nullopt;
  std::vector<ResultText> texts;
  for (const Result& result : results) {
    texts.push_back({result_json(its_run, result, stated), position});
    if (run_.format == Format::kCk) ck_objects_ += ck_json(result);
  }
  store(texts);
  if (journal_) {
    if (Clock::now() >= next_save_) save(false);
  } else if (!journal_path_.empty() && std::ranges::any_of(results, has_run)) {
    begin();
  }
}

void ResultFile::attach(std::string_view key, std::string_view json) {
  attachments_.append(",\n\"").append(key).append("\":").append(json);
}

void ResultFile::finish(bool complete) {
  if (journal_path_.empty()) return save(complete);
  left_alone_ = !journal_ && holds_cases_that_ran(path_);
  if (left_alone_) return;
  save(complete);
  fs::remove(journal_path_);
}

std::string ResultFile::head() const {
  return earlier_head_.empty() ? run_json(run_) : inherit_keys(run_json(run_), earlier_head_);
}

// Readers take a journal only beside its own file, so that comes first.
void ResultFile::begin() {
  save(false);
  auto journal = std::make_unique<Draft>(journal_path_);
  std::string lines = head() + '\n';
  for (Entry& entry : entries_) {
    entry.offset = journal->size() + lines.size();
    lines.append(std::exchange(entry.text, {})).append("\n");
    if (lines.size() >= kBlockBytes) journal->append(std::exchange(lines, {}));
  }
  journal->append(lines);
  journal->publish();
  journal_ = std::move(journal);
}

// The journal gets them in one write, so that a kill leaves all of a problem's results or none.
void ResultFile::store(std::span<const ResultText> results) {
  std::string lines;
  std::vector<Entry> added;
  for (const auto& [json, position] : results) {
    if (journal_) {
      added.push_back({position, journal_->size() + lines.size(), json.size(), ""});
      lines.append(json).append("\n");
    } else {
      added.push_back({position, 0, json.size(), json});
    }
  }
  if (journal_) journal_->append(lines);
  std::ranges::move(added, std::back_inserter(entries_));
}

void ResultFile::save(bool complete) {
  const Clock::time_point start = Clock::now();
  if (run_.format == Format::kCk) {
    Output output(path_, standard_output_);
    output.write(ck_objects_);
    output.finish();
  } else {
    std::ranges::stable_sort(entries_, {}, &Entry::position);
    std::string keys = head();
    keys.insert(keys.size() - 1, attachments_);
    write_document(path_, standard_output_, keys, complete, entries_.size(), [&](std::size_t i) {
      const Entry& entry = entries_[i];
      return journal_ ? journal_->read(entry.offset, entry.bytes) : entry.text;
    });
  }
  // A long sweep's file grows, and rewriting it must stay a small share of the run.
  constexpr int kRestPerWrite = 100;
  next_save_ = start + std::max(interval_, (Clock::now() - start) * kRestPerWrite);
}

}  // namespace fmha
