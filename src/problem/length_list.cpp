#include "problem/length_list.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "problem/text.hpp"

namespace fmha {
namespace {

// Equal lengths in a row, counted.
class LengthRuns {
 public:
  struct Run {
    std::int64_t count, length;
  };

  void add(Run run) {
    if (runs_.empty() || runs_.back().length != run.length) runs_.push_back({0, run.length});
    runs_.back().count += run.count;
    count_ += run.count;
  }

  std::int64_t count() const { return count_; }

  std::vector<std::int64_t> expand() const {
    std::vector<std::int64_t> lengths;
    lengths.reserve(count_);
    for (const auto& [count, length] : runs_) lengths.insert(lengths.end(), count, length);
    return lengths;
  }

  std::string spell(char separator) const {
    constexpr std::int64_t kLeastCounted = 3;
    std::vector<std::string> pieces;
    for (const auto& [count, length] : runs_) {
      if (count >= kLeastCounted) {
        pieces.push_back(fmt::format("{}x{}", count, length));
      } else {
        pieces.insert(pieces.end(), count, std::to_string(length));
      }
    }
    return fmt::format("{}", fmt::join(pieces, std::string_view(&separator, 1)));
  }

 private:
  std::vector<Run> runs_;
  std::int64_t count_ = 0;
};

LengthRuns::Run parse_run(std::string_view piece) {
  const std::size_t times = piece.find_first_of("xX");
  const auto read = [&](std::string_view part, const char* what, std::int64_t least,
                        std::int64_t most) {
    try {
      return parse_integer(part, least, most);
    } catch (const BadValue& complaint) {
      throw BadValue(fmt::format("lists '{}', {} {}", excerpt(piece), what, complaint.what()));
    }
  };
  if (times == std::string_view::npos) return {1, read(piece, "which", 0, kMaxSize)};
  return {read(piece.substr(0, times), "whose count", 1, kMaxSequences),
          read(piece.substr(times + 1), "whose length", 0, kMaxSize)};
}

LengthRuns parse_runs(std::string_view text, char separator = ':') {
  if (text.ends_with(separator)) text.remove_suffix(1);
  LengthRuns runs;
  for (const std::string_view piece : split(text, separator)) runs.add(parse_run(piece));
  if (runs.count() <= kMaxSequences) return runs;
  throw BadValue(fmt::format("lists {} lengths; use at most {}", runs.count(), kMaxSequences));
}

}  // namespace

bool is_length_list(std::string_view text) {
  const std::size_t times = text.find_first_of("xX", 1);  // at either end it is a slip in a size
  return text.find(':') != std::string_view::npos ||
         (times != std::string_view::npos && times + 1 < text.size());
}

std::vector<std::int64_t> parse_lengths(std::string_view text) { return parse_runs(text).expand(); }

std::int64_t count_lengths(std::string_view text) { return parse_runs(text).count(); }

std::string respell_lengths(std::string_view text, char separator) {
  const LengthRuns runs = parse_runs(text, separator);
  const bool ends_open = runs.count() == 1 && text.ends_with(separator);
  return runs.spell(separator) + std::string(ends_open ? 1 : 0, separator);
}

std::string spell_lengths(std::span<const std::int64_t> lengths, char separator) {
  LengthRuns runs;
  for (const std::int64_t length : lengths) runs.add({1, length});
  return runs.spell(separator);
}

}  // namespace fmha
