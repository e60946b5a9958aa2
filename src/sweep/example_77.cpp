#include "sweep/example_77.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "problem/text.hpp"

namespace fmha {
namespace {

using Text = std::string_view;

std::string unchanged(Text text) { return std::string(text); }

std::string as_one_batch(Text text) {
  std::string lengths(text);
  if (lengths.find(':') != std::string::npos) return lengths;
  std::ranges::replace(lengths, ',', ':');
  return lengths.ends_with(':') ? lengths : lengths + ':';
}

// Each item of the list that is `theirs` becomes `ours`.
std::string replace_items(Text list, Text theirs, Text ours) {
  std::vector<Text> items = split(list, ',');
  std::ranges::replace(items, theirs, ours);
  return fmt::format("{}", fmt::join(items, ","));
}

std::string either(Text text, Text if_on, Text if_off) {
  return std::string(parse_boolean(text) ? if_on : if_off);
}

constexpr Translation kTranslations[] = {
    {"q", "s", unchanged, Implies::kSizes},
    {"k", "s_k", unchanged, Implies::kSizes},
    {"varlen-q", "s", as_one_batch, Implies::kSizes},
    {"varlen-k", "s_k", as_one_batch, Implies::kSizes},
    {"split_kv", "num_splits",
     [](Text text) { return replace_items(replace_items(text, "0", "1"), "-1", "0"); },
     Implies::kDecode},
    {"page", "page_block_size", [](Text text) { return replace_items(text, "-1", "0"); },
     Implies::kDecode},
    {"remap", "cache_batch_idx", unchanged, Implies::kDecode},
    {"cache-only", "s_knew", [](Text text) { return either(text, "0", "1"); }, Implies::kDecode,
     true},
    {"clear-cache", "cache", [](Text text) { return either(text, "cold", "warm"); },
     Implies::kNothing, true},
    // With no iterations there is still the launch that is checked.
    {"iterations", "repeat", [](Text text) { return replace_items(text, "0", "1"); }},
    {"verify", "v", [](Text text) { return either(text, "auto", "0"); }},
    {"skip-reference", "v", [](Text text) { return either(text, "0", "auto"); }}};

}  // namespace

std::span<const Translation> translations() { return kTranslations; }

const Translation* find_translation(std::string_view spelling) {
  const auto* const found = std::ranges::find(kTranslations, spelling, &Translation::spelling);
  return found == std::end(kTranslations) ? nullptr : found;
}

std::map<std::string_view, std::string> example_77_defaults(const Flags& flags,
                                                            const Problem& draft,
                                                            std::string_view keys) {
  const auto has = [&](Implies implies) {
    return std::ranges::any_of(flags,
                               [&](const auto& one) { return one.second.implies == implies; });
  };
  if (!has(Implies::kSizes)) return {};
  const auto share = [](std::int64_t whole, std::int64_t part) {
    return std::to_string(part > 0 ? std::max<std::int64_t>(whole / part, 1) : 1);
  };
  const bool latent = flags.contains("dl") || flags.contains("dr");
  std::map<std::string_view, std::string> defaults = {
      {"h", share(2048, latent ? draft.d_v : draft.d)}, {"b", share(16384, draft.s_k)}};
  if (keys != "-1") defaults["s"] = has(Implies::kDecode) && !draft.group_mode ? "1" : keys;
  std::erase_if(defaults, [&](const auto& entry) { return flags.contains(entry.first); });
  return defaults;
}

}  // namespace fmha
