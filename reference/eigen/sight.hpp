// The scores of one tile that the mask shows.
#pragma once

#include <span>
#include <vector>

#include "reference/eigen/sides.hpp"
#include "reference/eigen/tile.hpp"

namespace fmha::reference {

// Rows and runs count from the start of the tile.
class Sight {
 public:
  // Moves to another tile, and says whether any of it is visible.
  bool look(const Queries& queries, const Keys& keys);

  bool is_full() const { return hidden_ == 0; }
  std::span<const Range> runs(Index i) const {
    return std::span(runs_).subspan(starts_[i], starts_[i + 1] - starts_[i]);
  }

  template <class T>
  void zero_hidden(Matrix<T>& tile, Index i) const {
    Index first = 0;
    for (const Range run : runs(i)) {
      tile.row(i).segment(first, run.begin - first).setZero();
      first = run.end;
    }
    tile.row(i).tail(tile.cols() - first).setZero();
  }

 private:
  void add(Range run);

  std::vector<Range> runs_;
  std::vector<std::size_t> starts_;  // of each row's, and the end of the last
  Index hidden_ = 0;
};

}  // namespace fmha::reference
