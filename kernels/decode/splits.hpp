// Into how many splits the decode kernel cuts each tile's keys, and which launch joins them.
#pragma once

#include <cstdint>
#include <vector>

#include "dispatch/family.hpp"

namespace fmha::kernels::decode {

struct RowTile {
  int sequence;
  int index;  // within the sequence
  int rows;
  int blocks;  // of keys that it sees
  int splits = 1;
};

struct Cut {
  std::vector<RowTile> tiles;  // of one KV head of the distinct sequences
  int copies;                  // of each in the launch
  int block_bytes;             // of K and V
  int most_splits = 1;
  int partial_rows = 0;  // the most of any tile that has several splits
  bool second_launch = false;
  double time = 0;  // an estimate
};

// The rows that a block joins at a time.
inline int teams_of(const Instance& instance) {
  return instance.main.threads / (instance.head_dim / 4);
}

// As the problem's `num_splits` says, or else so that the call ends soonest. Without sequences all
// tiles get as many.
Cut cut_keys(const Instance& instance, const fmha_problem& problem, const Gpu& gpu);

}  // namespace fmha::kernels::decode
