#include "results/saved_problem.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "problem/flags.hpp"
#include "problem/length_list.hpp"
#include "problem/lengths.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

using Lengths = std::vector<std::int64_t>;

template <class Value>
const Value* find(const std::vector<std::pair<std::string_view, Value>>& keys,
                  std::string_view name) {
  for (const auto& [key, value] : keys) {
    if (key == name) return &value;
  }
  return nullptr;
}

// For a flag that comes before -load, whose path may hold anything.
std::optional<std::string> in_id(std::string_view id, std::string_view flag) {
  id = id.substr(0, id.find("/load="));
  const std::size_t start = id.find(fmt::format("/{}=", flag));
  if (start == std::string_view::npos) return std::nullopt;
  id.remove_prefix(start + flag.size() + 2);
  return std::string(id.substr(0, id.find('/')));
}

// A flag that the file lacks is younger than the file, and so was at its default.
std::string text_of(const FlagInfo& flag, const ProblemKeys& keys, std::string_view id) {
  const std::string* const saved = find(keys.texts, flag.name);
  if (takes_lengths(flag)) {
    std::optional<std::string> listed = in_id(id, flag.name);
    if (listed && (saved == nullptr || is_length_list(*listed))) {
      std::ranges::replace(*listed, ',', ':');
      return *listed;
    }
    const std::string* const queries = find(keys.texts, "s");
    if (!listed && flag.name == "s_k" && saved && queries && *saved == *queries) return "-1";
  }
  return saved != nullptr ? *saved : std::string(flag.fallback);
}

// A file that names many sequences and does not list them is not worth their memory.
void check_listed(const std::string& text, const ProblemKeys& keys) {
  const Lengths* const queries = find(keys.lists, "seqlens_q");
  const std::size_t room = text.size() + (queries != nullptr ? queries->size() : 0);
  if (is_length_list(text) && std::cmp_greater(count_lengths(text), room)) {
    throw BadValue("lists lengths that are missing");
  }
}

bool has_lengths(const Lengths* saved, const Lengths& ours, std::int64_t length) {
  if (saved == nullptr || saved->empty()) return ours.empty();
  if (!ours.empty()) return *saved == ours;
  return std::ranges::count(*saved, length) == std::ssize(*saved);
}

std::string why_inexact(const Problem& p, const ProblemKeys& keys, std::string_view id) {
  if (problem_id(p) != id)
    return "its id has a flag that this release lacks, or is not its problem's";
  if (!has_lengths(find(keys.lists, "seqlens_q"), p.seqlens_q, p.s) ||
      !has_lengths(find(keys.lists, "seqlens_k"), p.seqlens_k, p.s_k) ||
      (p.group_mode && p.seqlens_q.empty() && !why_lists_clash(p))) {
    return "its lengths are not those that its flags give";
  }
  if (p.load.empty()) return "";
  return fmt::format("its inputs came from -load={}", excerpt(p.load));
}

}  // namespace

void rebuild_problem(const ProblemKeys& keys, SavedResult& result) {
  Problem& p = result.problem;
  for (const ProblemFlag& flag : problem_flags()) {
    if (flag.shown == Shown::kNever) continue;
    const std::string text = text_of(flag.info, keys, result.id);
    try {
      if (takes_lengths(flag.info)) check_listed(text, keys);
      if (!text.empty()) flag.set(p, text);
    } catch (const BadValue& complaint) {
      result.why_inexact =
          fmt::format("its -{}={} {}", flag.info.name, excerpt(text), complaint.what());
    }
  }
  const double scale = std::exchange(p.scale, 0);
  if (scale != softmax_scale(p) || in_id(result.id, "scale")) p.scale = scale;

  const Lengths* const queries = find(keys.lists, "seqlens_q");
  if (queries != nullptr && std::ssize(*queries) == p.b) {
    resolve_lengths(p, true);
  } else if (p.given != GivenLengths{} && !why_lists_clash(p)) {
    result.why_inexact = "its lengths are missing";
  }
  if (result.why_inexact.empty()) result.why_inexact = why_inexact(p, keys, result.id);
}

}  // namespace fmha
