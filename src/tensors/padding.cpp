#include "tensors/padding.hpp"

#include <algorithm>
#include <cmath>

namespace fmha {

Padding::Padding(const Shape& stored) : stored_(stored), logical_(stored) {}

Padding::Padding(const Shape& stored, std::int64_t logical_rows, std::int64_t logical_columns,
                 const std::vector<Block>& blocks)
    : stored_(stored), logical_(stored), rows_(stored.batch * stored.rows) {
  logical_.rows = logical_rows;
  logical_.columns = logical_columns;
  for (const Block& block : blocks) {
    for (std::int64_t i = 0; i < block.rows; ++i) {
      Row& row = rows_.at(block.batch * stored.rows + block.first_row + i);
      row = {block.first_logical_row + i, std::max(row.columns, block.columns)};
    }
  }
}

Padding::Row Padding::row(std::int64_t stored_row) const {
  if (none()) return {stored_row, stored_.columns};
  const std::int64_t head = stored_row / stored_.rows;
  const Row& row = rows_[head / stored_.heads * stored_.rows + stored_row % stored_.rows];
  return {head * logical_.rows + row.logical, row.columns};
}

void Padding::poison(Tensor& tensor) const {
  if (none()) return;
  for_each_row(stored_, [&](std::int64_t index, std::span<float> values) {
    const std::int64_t columns = row(index).columns;
    if (columns == stored_.columns) return;
    tensor.read_rows(index, values);
    std::ranges::fill(values.subspan(columns), NAN);
    tensor.write_rows(index, values);
  });
}

}  // namespace fmha
