// The diagonals between which a mask's limits leave scores visible.
#pragma once

#include <algorithm>
#include <cstdint>

#include "fmha/backend.h"

namespace fmha::cpu {

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
};

constexpr std::int64_t tile_count(std::int64_t length, std::int64_t tile) {
  return (length + tile - 1) / tile;
}

constexpr std::int64_t round_up(std::int64_t length, std::int64_t step) {
  return tile_count(length, step) * step;
}

// The tile that starts at `begin`, cut short at `limit`.
constexpr Range tile_at(std::int64_t begin, std::int64_t tile, std::int64_t limit) {
  return {begin, std::min(begin + tile, limit)};
}

// Query i of a sequence sees key j only when lowest <= j - i <= highest. Sink keys lie beyond the
// left limit, so with them it has none.
class Band {
 public:
  Band(const fmha_problem& problem, const fmha_sequence& sequence, std::int64_t shift)
      : s_(sequence.queries), s_k_(sequence.keys) {
    lowest_ = shift - reach(problem.sink_keys > 0 ? -1 : problem.mask_left);
    highest_ = shift + reach(problem.mask_right);
  }

  // Both take a range that is not empty.
  Range keys_seen_by(Range queries) const {
    return within(queries.begin + lowest_, queries.end + highest_, s_k_);
  }
  Range queries_seeing(Range keys) const {
    return within(keys.begin - highest_, keys.end - lowest_, s_);
  }

 private:
  std::int64_t reach(std::int64_t limit) const {
    return limit < 0 ? s_ + s_k_ : std::min(limit, s_ + s_k_);
  }

  static Range within(std::int64_t begin, std::int64_t end, std::int64_t length) {
    return {std::clamp<std::int64_t>(begin, 0, length), std::clamp<std::int64_t>(end, 0, length)};
  }

  std::int64_t s_;
  std::int64_t s_k_;
  std::int64_t lowest_ = 0;
  std::int64_t highest_ = 0;
};

}  // namespace fmha::cpu
