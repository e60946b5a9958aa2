// Which scores of a block are visible, under the lists and all that the mask has besides its band.
#pragma once

#include <vector>

#include "backends/cpu/pass.hpp"
#include "backends/cpu/tile.hpp"

namespace fmha::cpu {

// Throws std::invalid_argument.
void check_mask(const fmha_problem& problem);

// For a query and a key within the sequence's band. It leaves out the lists.
bool sees(const Pass& pass, const Sequence& sequence, std::int64_t head, std::int64_t query,
          std::int64_t key);

class BlockMask {
 public:
  explicit BlockMask(const Pass& pass) : pass_(pass) {}

  // Moves to another block. False if that is known to be all hidden.
  bool look(const Block& block);

  // Sets that block's hidden scores to -inf.
  void hide(const Block& block, Tile& scores) const;

 private:
  const Pass& pass_;
  std::vector<std::uint8_t> seen_;  // by query and key; empty where the band says it all
};

}  // namespace fmha::cpu
