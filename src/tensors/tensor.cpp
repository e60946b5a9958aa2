#include "tensors/tensor.hpp"

#include <algorithm>
#include <vector>

namespace fmha {
namespace {

std::int64_t rows_per_chunk(const Shape& shape) {
  constexpr std::int64_t kChunkElements = 8192;
  return std::max<std::int64_t>(1, kChunkElements / shape.columns);
}

}  // namespace

Strides Shape::strides() const {
  const std::int64_t length = std::max<std::int64_t>(rows, 1);  // keeps every stride positive
  const std::int64_t entry = heads * length * columns;
  if (layout == Layout::kBhsd) return {.batch = entry, .head = length * columns, .row = columns};
  return {.batch = entry, .head = columns, .row = heads * columns};
}

std::size_t Tensor::offset_of(std::int64_t row) const {
  const Strides strides = shape_.strides();
  const std::int64_t head = row / shape_.rows;
  return size_of(shape_.element) *
         (head / shape_.heads * strides.batch + head % shape_.heads * strides.head +
          row % shape_.rows * strides.row);
}

std::size_t Tensor::adjacent_elements(std::size_t wanted) const {
  return shape_.layout == Layout::kBhsd ? wanted : shape_.columns;
}

void Tensor::read_rows(std::int64_t first_row, std::span<float> values) const {
  const std::size_t step = adjacent_elements(values.size());
  for (std::size_t done = 0; done < values.size(); done += step) {
    decode(shape_.element, row(first_row++), values.subspan(done, step));
  }
}

void Tensor::write_rows(std::int64_t first_row, std::span<const float> values) {
  const std::size_t step = adjacent_elements(values.size());
  for (std::size_t done = 0; done < values.size(); done += step) {
    encode(shape_.element, values.subspan(done, step), data() + offset_of(first_row++));
  }
}

void Tensor::assign(const double* values) {
  for_each_chunk(shape_, [&](const Chunk& chunk) {
    std::copy_n(values + chunk.first_element, chunk.values.size(), chunk.values.begin());
    write_rows(chunk.first_row, chunk.values);
  });
}

std::int64_t chunk_count(const Shape& shape) {
  if (shape.elements() == 0) return 0;
  return (shape.total_rows() - 1) / rows_per_chunk(shape) + 1;
}

void for_each_chunk(const Shape& shape, const std::function<void(const Chunk&)>& visit) {
  constexpr std::int64_t kWorthThreads = 8;
  const std::int64_t chunks = chunk_count(shape);
  if (chunks == 0) return;
  const std::int64_t step = rows_per_chunk(shape);
#pragma omp parallel if (chunks >= kWorthThreads)
  {
    std::vector<float> values(step * shape.columns);
#pragma omp for schedule(static)
    for (std::int64_t index = 0; index < chunks; ++index) {
      const std::int64_t first = index * step;
      const std::int64_t rows = std::min(step, shape.total_rows() - first);
      visit({index, first, first * shape.columns, std::span(values).first(rows * shape.columns)});
    }
  }
}

}  // namespace fmha
