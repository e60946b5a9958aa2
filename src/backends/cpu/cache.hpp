// The KV cache: where a sequence's keys lie, the keys that are appended to it, and RoPE.
#pragma once

#include "backends/cpu/pass.hpp"

namespace fmha::cpu {

// Both throw std::invalid_argument. The first needs only the problem, and the second the tables.
void check_cache(const fmha_problem& problem, const backends::Sequences& sequences);
void check_tables(const Pass& pass);

// Some rows of `pass.k` or `pass.v`, wherever the sequence has them, times their factors.
void read_keys(const Pass& pass, const Source& tensor, const Factors& factors,
               const Sequence& sequence, std::int64_t kv_head, Range keys, View to);

void append(const Pass& pass);

// Turns one row at a time.
class Rotary {
 public:
  explicit Rotary(const Pass& pass);

  void turn_queries(const Sequence& sequence, Range queries, View rows);
  void turn(std::int64_t position, View row);  // and leaves it unrounded

 private:
  const Pass& pass_;
  Tile angles_;  // a position's cosines, and its sines
};

}  // namespace fmha::cpu
