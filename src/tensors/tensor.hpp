#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "device/host_memory.hpp"
#include "problem/problem.hpp"
#include "tensors/element.hpp"

namespace fmha {

// Distances in elements.
struct Strides {
  std::int64_t batch, head, row, column;
};

// A tensor without gaps, with the logical axes b, h, s, d.
struct Shape {
  std::int64_t batch = 0, heads = 0, rows = 0, columns = 0;
  Element element = Element::kFp16;
  Layout layout = Layout::kBhsd;
  bool by_columns = false;  // s and d change places in the layout
  float scale = 1;          // of 8-bit floats: a value is the stored number times this

  std::int64_t total_rows() const { return batch * heads * rows; }
  std::int64_t elements() const { return total_rows() * columns; }
  std::size_t row_bytes() const { return columns * size_of(element); }
  std::size_t bytes() const { return elements() * size_of(element); }
  Strides strides() const;
};

// A tensor in host memory, unset at first. Rows are numbered in b, h, s order whatever the layout.
class Tensor {
 public:
  explicit Tensor(const Shape& shape) : shape_(shape), memory_(allocate_host(shape.bytes())) {}

  const Shape& shape() const { return shape_; }
  float scale() const { return shape_.scale; }
  void set_scale(float scale) { shape_.scale = scale; }  // the stored numbers stay
  std::byte* data() { return memory_.get(); }
  const std::byte* data() const { return memory_.get(); }

  // The bytes of a row's leading columns.
  void copy_row(std::int64_t row, std::int64_t columns, std::byte* to) const;
  void paste_row(std::int64_t row, const std::byte* from);  // a whole one
  std::size_t offset_of(std::int64_t row) const;            // in bytes

  // `values` holds whole rows.
  void read_rows(std::int64_t first_row, std::span<float> values) const;
  void write_rows(std::int64_t first_row, std::span<const float> values);

  // Rounds `values`, which are in b, h, s, d order.
  void assign(const double* values);

 private:
  std::size_t adjacent_elements(std::size_t wanted) const;

  Shape shape_;
  HostMemory memory_;
};

// The stored numbers of an 8-bit tensor in bf16, which holds them all, in the same layout.
Tensor widened(const Tensor& tensor);

// A run of whole rows that fits in a core's cache, with room for its values.
struct Chunk {
  std::int64_t index;
  std::int64_t first_row, first_element;
  std::span<float> values;
};

std::int64_t chunk_count(const Shape& shape);

// Visits the chunks on all cores. The cut does not depend on the number of threads.
void for_each_chunk(const Shape& shape, const std::function<void(const Chunk&)>& visit);

// Likewise, with room for the values of one row.
void for_each_row(const Shape& shape,
                  const std::function<void(std::int64_t row, std::span<float> values)>& visit);

}  // namespace fmha
