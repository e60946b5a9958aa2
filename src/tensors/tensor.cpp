#include "tensors/tensor.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

namespace fmha {
namespace {

std::int64_t rows_per_chunk(const Shape& shape) {
  constexpr std::int64_t kChunkElements = 8192;
  return std::max<std::int64_t>(1, kChunkElements / shape.columns);
}

void copy_elements(Element element, std::int64_t count, const std::byte* from,
                   std::int64_t from_stride, std::byte* to, std::int64_t to_stride) {
  const std::size_t size = size_of(element);
  if (from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, count * size);
    return;
  }
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_stride * size, from + i * from_stride * size, size);
  }
}

}  // namespace

Strides Shape::strides() const {
  const std::int64_t length = std::max<std::int64_t>(rows, 1);  // keeps every stride positive
  const std::int64_t width = std::max<std::int64_t>(stored_count(element, columns), 1);
  const std::int64_t entry = heads * length * width;
  const bool bhsd = layout == Layout::kBhsd;
  if (by_columns) {
    const Strides strides = {entry, bhsd ? length * width : length, 1,
                             bhsd ? length : heads * length};
    if (strides.column > 1) return strides;  // else it is one row, and stored as any other
  }
  return {entry, bhsd ? length * width : width, bhsd ? width : heads * width, 1};
}

std::size_t Tensor::offset_of(std::int64_t row) const {
  const Strides strides = shape_.strides();
  const std::int64_t head = row / shape_.rows;
  return size_of(shape_.element) *
         (head / shape_.heads * strides.batch + head % shape_.heads * strides.head +
          row % shape_.rows * strides.row);
}

std::size_t Tensor::adjacent_elements(std::size_t wanted) const {
  const bool adjacent = shape_.layout == Layout::kBhsd && !shape_.by_columns && factors_.empty();
  return adjacent ? wanted : shape_.columns;
}

void Tensor::copy_row(std::int64_t row, std::int64_t columns, std::byte* to) const {
  copy_elements(shape_.element, stored_count(shape_.element, columns), data() + offset_of(row),
                shape_.strides().column, to, 1);
}

void Tensor::paste_row(std::int64_t row, const std::byte* from) {
  copy_elements(shape_.element, stored_count(shape_.element, shape_.columns), from, 1,
                data() + offset_of(row), shape_.strides().column);
}

void Tensor::take_row(std::int64_t row, const Tensor& source, std::int64_t source_row,
                      std::int64_t columns) {
  std::vector bytes(shape_.row_bytes(), std::byte{0xFF});
  source.copy_row(source_row, columns, bytes.data());
  paste_row(row, bytes.data());
  if (!factors_.empty()) factors_[row] = source.factors_[source_row];
}

void Tensor::read_rows(std::int64_t first_row, std::span<float> values) const {
  const std::size_t step = adjacent_elements(values.size());
  std::vector<std::byte> gathered(shape_.by_columns ? shape_.row_bytes() : 0);
  for (std::size_t done = 0; done < values.size(); done += step, ++first_row) {
    if (shape_.by_columns) copy_row(first_row, shape_.columns, gathered.data());
    decode(shape_.element, shape_.by_columns ? gathered.data() : data() + offset_of(first_row),
           values.subspan(done, step), scale_of(first_row));
  }
}

void Tensor::read_stored(std::int64_t row, std::span<float> numbers) const {
  std::vector<std::byte> stored(shape_.row_bytes());
  copy_row(row, shape_.columns, stored.data());
  decode(shape_.element, stored.data(), numbers);
}

void Tensor::write_rows(std::int64_t first_row, std::span<const float> values) {
  const std::size_t step = adjacent_elements(values.size());
  std::vector<std::byte> gathered(shape_.by_columns ? shape_.row_bytes() : 0);
  for (std::size_t done = 0; done < values.size(); done += step, ++first_row) {
    encode(shape_.element, values.subspan(done, step),
           shape_.by_columns ? gathered.data() : data() + offset_of(first_row),
           scale_of(first_row));
    if (shape_.by_columns) paste_row(first_row, gathered.data());
  }
}

void Tensor::assign(const double* values) {
  for_each_chunk(shape_, [&](const Chunk& chunk) {
    std::copy_n(values + chunk.first_element, chunk.values.size(), chunk.values.begin());
    write_rows(chunk.first_row, chunk.values);
  });
}

Tensor scaled_like(const Tensor& like, Shape shape) {
  shape.scale = like.scale();
  Tensor tensor(shape);
  if (!like.factors().empty()) tensor.set_factors(std::vector<float>(shape.total_rows(), 1));
  return tensor;
}

Tensor widened(const Tensor& tensor, Element wide_type) {
  Shape shape = tensor.shape();
  shape.element = wide_type;
  shape.scale = 1;
  Tensor wide(shape);
  wide.set_factors(tensor.factors());
  for_each_chunk(shape, [&](const Chunk& chunk) {
    decode(tensor.shape().element, tensor.data() + chunk.first_row * tensor.shape().row_bytes(),
           chunk.values);
    encode(shape.element, chunk.values, wide.data() + chunk.first_element * size_of(shape.element));
  });
  return wide;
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

void for_each_row(const Shape& shape,
                  const std::function<void(std::int64_t row, std::span<float> values)>& visit) {
  for_each_chunk(shape, [&](const Chunk& chunk) {
    const std::int64_t end = chunk.first_row + std::ssize(chunk.values) / shape.columns;
    for (std::int64_t row = chunk.first_row; row < end; ++row) {
      visit(row, chunk.values.first(shape.columns));
    }
  });
}

}  // namespace fmha
