#pragma once

#include <cstdint>
#include <vector>

#include "tensors/tensor.hpp"

namespace fmha {

// Which elements of a stored tensor count, and where they would lie if it had no padding.
class Padding {
 public:
  // The leading columns of a run of rows, in every head of one batch entry.
  struct Block {
    std::int64_t batch, first_row, rows, columns;
    std::int64_t logical_batch, first_logical_row;
  };

  struct Row {
    std::int64_t logical = 0;  // numbered in b, h, s order
    std::int64_t columns = 0;  // the leading ones that count
  };

  explicit Padding(const Shape& stored);  // everything counts

  // Only the blocks count. They may overlap where they agree on the logical rows.
  Padding(const Shape& stored, const Shape& logical, const std::vector<Block>& blocks);

  bool none() const { return rows_.empty(); }
  const Shape& logical_shape() const { return logical_; }
  Row row(std::int64_t stored_row) const;

  // That of the leading columns, or of a copy in another type.
  Padding recast(std::int64_t columns, Element element) const;

  // Puts NaN in every element that does not count.
  void poison(Tensor& tensor) const;

  // The rows that count, in the logical shape and in b, h, s, d order. Other rows are unset.
  Tensor gather(const Tensor& tensor) const;

 private:
  Shape stored_, logical_;
  std::vector<Row> rows_;  // of one head of each batch entry
};

}  // namespace fmha
