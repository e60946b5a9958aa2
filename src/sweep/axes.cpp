#include "sweep/axes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "problem/text.hpp"

namespace fmha {
namespace {

constexpr ProblemFlag kDirection = {
    kDirectionFlag, [](Problem& p, std::string_view text) { p.direction = parse_direction(text); },
    nullptr};

// The values that -mode takes, which decide what a comma between lengths means.
struct Modes {
  bool batch = false, group = false;
};

std::vector<std::string> split_list(std::string_view text, FlagKind kind) {
  if (kind == FlagKind::kPath) return {std::string(text)};
  std::vector<std::string_view> pieces = split(text, ',');
  if (pieces.size() > 1 && pieces.back().empty()) pieces.pop_back();
  if (kind == FlagKind::kMask) return split_masks(pieces);
  return {pieces.begin(), pieces.end()};
}

// What one item of a list stands for.
std::vector<std::string> unfold(const ProblemFlag& flag, const std::string& item) {
  if (&flag == &kDirection && lower_case(item) == "both") return {"fwd", "bwd"};
  const std::size_t dots = item.find("..");
  const bool is_size = flag.info.kind == FlagKind::kSize || flag.info.kind == FlagKind::kLengths ||
                       flag.info.kind == FlagKind::kCounts;
  if (!is_size || dots == std::string::npos) return {item};

  const std::int64_t first = parse_integer(item.substr(0, dots), 1, kMaxSize);
  const std::int64_t last = parse_integer(item.substr(dots + 2), 1, kMaxSize);
  if (last < first) throw BadValue("runs downwards; put the smaller size first, as in 512..16k");
  std::vector<std::string> sizes;
  for (std::int64_t size = first; size <= last; size *= 2) sizes.push_back(std::to_string(size));
  return sizes;
}

// Whether the commas between the value's `items` list one batch, and do not sweep.
bool is_one_batch(const Value& value, std::size_t items, FlagKind kind, Modes modes) {
  if (items < 2 || value.text.find(':') != std::string::npos) return false;
  if (kind != FlagKind::kLengths) return kind == FlagKind::kBatch;
  if (modes.batch && modes.group) {
    refuse(value, value.text,
           "would be a sweep with -mode=0 and one batch with -mode=1; list a batch with colons, as "
           "in -s=100:200, or run each mode by itself");
  }
  return modes.group;
}

FlagAxis read_axis(const ProblemFlag& flag, const Value& value, Modes modes) {
  std::vector<std::string> items = split_list(value.text, flag.info.kind);
  const bool joined = is_one_batch(value, items.size(), flag.info.kind, modes);
  if (joined) items = {fmt::format("{}", fmt::join(items, ":"))};

  FlagAxis axis{&flag, {}};
  Problem scratch;
  for (const std::string& item : items) {
    try {
      for (std::string& text : unfold(flag, item)) {
        flag.set(scratch, text);
        axis.values.push_back(std::move(text));
      }
    } catch (const BadValue& complaint) {
      refuse(value, joined ? value.text : item, complaint.what());
    }
  }
  return axis;
}

Modes read_modes(const Flags& flags) {
  const ProblemFlag& flag = *std::ranges::find(
      problem_flags(), "mode", [](const ProblemFlag& one) { return one.info.name; });
  Modes modes;
  for (const std::string& text : read_axis(flag, *value_of(flags, flag.info), {}).values) {
    (parse_boolean(text) ? modes.group : modes.batch) = true;
  }
  return modes;
}

}  // namespace

std::vector<FlagAxis> read_axes(const Flags& flags) {
  const Modes modes = read_modes(flags);
  std::vector<FlagAxis> axes;
  const auto add = [&](const ProblemFlag& flag) {
    if (const auto value = value_of(flags, flag.info))
      axes.push_back(read_axis(flag, *value, modes));
  };
  for (const ProblemFlag& flag : problem_flags()) add(flag);
  add(kDirection);
  return axes;
}

}  // namespace fmha
