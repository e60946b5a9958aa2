// A problem's sequences as cuDNN has them: a batch of equal entries, with a length and a place
// each.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/sequences.hpp"
#include "fmha/backend.h"

namespace fmha::cudnn {

enum class Side { kQueries, kKeys };

class Batch {
 public:
  explicit Batch(const fmha_problem& problem);

  // Sequences are given by ragged offsets even where a padding mask alone could describe them:
  // under that, padding rows of V still enter P V, and they may hold NaN. Pages stand in for
  // the offsets of keys, and beside them whole entries of queries need none.
  bool ragged(Side side) const { return side == Side::kQueries ? ragged_queries_ : ragged_keys_; }
  bool has_lengths() const { return has_lengths_; }

  std::int64_t size() const { return sequences_.size(); }
  std::int64_t rows(Side side) const { return side == Side::kQueries ? queries_ : keys_; }

  std::vector<std::int32_t> lengths(Side side) const;
  // In elements: where each sequence starts in a tensor, and then where the last one ends.
  std::vector<std::int64_t> offsets(Side side, const fmha_strides& strides) const;

 private:
  backends::Sequences sequences_;
  bool has_lengths_, ragged_queries_, ragged_keys_;
  std::int64_t queries_, keys_;
};

}  // namespace fmha::cudnn
