// Counts what a problem's queries see.
#pragma once

#include <functional>

#include "problem/key_lists.hpp"

namespace fmha {

// What hides scores by the values of a tensor.
struct ScoreFilter {
  bool by_head = false, by_sequence = false;  // whether it differs between them
  std::function<void(const Place& query, KeyRanges& seen)> narrow = nullptr;
  // With -topk: in place of draw_list().
  std::function<void(const Place& query, KeyList& list)> read_list = nullptr;
};

// Of a valid problem, under its flags and the filter.
ScoreCensus take_census(const Problem& problem, const ScoreFilter& filter);

// The one that came with its file, or else that of its flags and of the -inf that -init puts into a
// bias. An invalid problem counts as its mask's limits alone.
ScoreCensus census_of(const Problem& problem);

}  // namespace fmha
