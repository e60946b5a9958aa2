#pragma once

#include <string>
#include <vector>

#include "problem/problem.hpp"
#include "results/layout.hpp"

namespace fmha {

// Splits the flags of a list of problems into those that they share and those that vary. A flag
// that only follows another, as -s_k follows -s, is in neither.
class Variation {
 public:
  explicit Variation(const std::vector<Problem>& problems);  // not empty

  // "-b=2 -h=8 -prec=fp16"
  const std::string& shared() const { return shared_; }

  // The direction, and each flag that varies.
  const std::vector<Column>& columns() const { return columns_; }
  Cells cells(const Problem& problem) const;

  // Those that are not at their default, for when columns take too much room: "fwd -s=1024
  // -mask=1".
  std::string heading(const Problem& problem) const;

 private:
  std::string shared_;
  std::vector<Column> columns_;
  std::vector<std::size_t> varying_;  // each column's index in labels()
};

}  // namespace fmha
