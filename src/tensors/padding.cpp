#include "tensors/padding.hpp"

#include <algorithm>
#include <cmath>

namespace fmha {

Padding::Padding(const Shape& stored) : stored_(stored), logical_(stored) {}

Padding::Padding(const Shape& stored, const Shape& logical, const std::vector<Block>& blocks)
    : stored_(stored), logical_(logical), rows_(stored.batch * stored.rows) {
  for (const Block& block : blocks) {
    const std::int64_t first =
        block.logical_batch * logical.heads * logical.rows + block.first_logical_row;
    for (std::int64_t i = 0; i < block.rows; ++i) {
      Row& row = rows_.at(block.batch * stored.rows + block.first_row + i);
      row = {first + i, std::max(row.columns, block.columns)};
    }
  }
}

Padding::Row Padding::row(std::int64_t stored_row) const {
  if (none()) return {stored_row, stored_.columns};
  const std::int64_t head = stored_row / stored_.rows;
  const Row& row = rows_[head / stored_.heads * stored_.rows + stored_row % stored_.rows];
  return {head % stored_.heads * logical_.rows + row.logical, row.columns};
}

Padding Padding::recast(std::int64_t columns, Element element) const {
  Padding other = *this;
  other.stored_.columns = other.logical_.columns = columns;
  other.stored_.element = other.logical_.element = element;
  for (Row& row : other.rows_) row.columns = std::min(row.columns, columns);
  return other;
}

Tensor Padding::gather(const Tensor& tensor) const {
  Tensor dense = scaled_like(
      tensor, {logical_.batch, logical_.heads, logical_.rows, logical_.columns, logical_.element});
  std::vector<float> factors = dense.factors();
  for_each_row(stored_, [&](std::int64_t index, std::span<float> /*values*/) {
    const auto [logical, columns] = row(index);
    if (columns == 0) return;
    tensor.copy_row(index, columns, dense.data() + logical * dense.shape().row_bytes());
    if (!factors.empty()) factors[logical] = tensor.factors()[index];
  });
  dense.set_factors(std::move(factors));
  return dense;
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
