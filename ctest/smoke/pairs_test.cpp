// The suite `pairs` holds every pair of values of two features.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "problem/text.hpp"
#include "sweep/sweep.hpp"

namespace fmha {
namespace {

// "feature=value". A case has one of each feature.
using Choice = std::string;

constexpr std::pair<std::string_view, std::string_view> kFeatures[] = {
    {"lengths", "batch|padded batch|effective|drawn|gaussian|some empty|padded list"},
    {"heads", "equal|grouped|one kv"},
    {"dims", "32/32|64/64|72/40|128/128|192/128|256/256|8/136"},
    {"mask", "0|1|2|t|b|xt|xb|g"},
    {"dropout", "none|by value|in memory"},
    {"sign", "default|positive|negative"},
    {"cap", "0|1"},
    {"bias", "n|e|e:1|e:2|a|a:1"},
    {"dbias", "0|1"},
    {"prec", "fp16|bf16"},
    {"deterministic", "0|1"},
    {"iperm", "0|1"},
    {"operm", "0|1"},
    {"vlayout", "r|c"},
    {"lse", "0|1"},
    {"init", "nf|uf|ui|ni|tf|ufq"}};

std::string lengths_of(const Problem& p) {
  const bool padded = !p.s_qpad.empty() && !p.s_kpad.empty();
  if (!p.group_mode) return padded ? "padded batch" : p.seqlens_q.empty() ? "batch" : "effective";
  if (p.given.s.empty()) return p.given.varlen ? "gaussian" : "drawn";
  if (padded) return "padded list";
  const bool has_empty = std::ranges::min(p.seqlens_q) == 0 && std::ranges::min(p.seqlens_k) == 0;
  return has_empty ? "some empty" : "other";
}

std::set<Choice> choices_of(const Problem& p, const Flags& flags) {
  const std::string mask = flags.contains("mask") ? flags.at("mask").text : "0";
  const char* const heads = p.h_k == p.h ? "equal" : p.h_k > 1 ? "grouped" : "one kv";
  const char* const dropout = p.p_drop == 0 ? "none" : p.drop_prefs ? "in memory" : "by value";
  const char* const sign = p.scale == 0 ? "default" : p.scale > 0 ? "positive" : "negative";
  std::set<Choice> choices = {"lengths=" + lengths_of(p),
                              Choice("heads=") + heads,
                              "dims=" + std::to_string(p.d) + "/" + std::to_string(p.d_v),
                              "mask=" + mask.substr(0, mask.find(':')),
                              Choice("dropout=") + dropout,
                              Choice("sign=") + sign,
                              p.logits_soft_cap > 0 ? "cap=1" : "cap=0"};
  for (const Label& label : labels(p)) {
    if (label.name != "mask") choices.insert(Choice(label.name) + "=" + label.text);
  }
  return choices;
}

std::vector<std::pair<Choice, Choice>> all_pairs() {
  std::vector<std::pair<Choice, Choice>> pairs;
  std::vector<Choice> earlier;
  for (const auto& [feature, values] : kFeatures) {
    const std::size_t of_other_features = earlier.size();
    for (const std::string_view value : split(values, '|')) {
      earlier.push_back(Choice(feature).append("=").append(value));
      for (std::size_t i = 0; i < of_other_features; ++i)
        pairs.emplace_back(earlier[i], earlier.back());
    }
  }
  std::erase_if(pairs, [](const auto& pair) {
    return pair.second == "dbias=1" && (pair.first == "bias=n" || pair.first.starts_with("bias=a"));
  });
  return pairs;
}

TEST(PairsSuite, HasEveryLegalPairInBothDirectionsAtOddLengths) {
  const Suite suite = load_suite("pairs");
  std::vector<std::set<Choice>> cases;
  for (const Flags& set : suite.sets) {
    const std::vector<Problem> both = expand({"", "", suite.shared, {set}}, {}, 1);
    ASSERT_EQ(both.size(), 2);
    const Problem& p = both.front();
    EXPECT_NE(p.direction, both.back().direction);
    EXPECT_EQ(why_invalid(p), std::nullopt);
    EXPECT_TRUE(p.s % 2 == 1 && p.s_k % 2 == 1) << problem_id(p);
    cases.push_back(choices_of(p, set));
  }
  for (const auto& pair : all_pairs()) {
    const auto has_it = [&](const std::set<Choice>& one) {
      return one.contains(pair.first) && one.contains(pair.second);
    };
    EXPECT_TRUE(std::ranges::any_of(cases, has_it))
        << "no case has " << pair.first << " with " << pair.second;
  }
}

}  // namespace
}  // namespace fmha
