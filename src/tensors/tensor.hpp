#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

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
  std::size_t row_bytes() const { return stored_count(element, columns) * size_of(element); }
  std::size_t bytes() const { return total_rows() * row_bytes(); }
  Strides strides() const;
};

// A tensor in host memory, unset at first. Rows are numbered in b, h, s order whatever the layout.
class Tensor {
 public:
  explicit Tensor(const Shape& shape) : shape_(shape), memory_(allocate_host(shape.bytes())) {}

  const Shape& shape() const { return shape_; }
  float scale() const { return shape_.scale; }
  void set_scale(float scale) { shape_.scale = scale; }  // the stored numbers stay

  // What multiplies the scale in each row. There are none where the whole tensor has one scale.
  const std::vector<float>& factors() const { return factors_; }
  void set_factors(std::vector<float> factors) { factors_ = std::move(factors); }
  float scale_of(std::int64_t row) const {
    return factors_.empty() ? scale() : scale() * factors_[row];
  }

  std::byte* data() { return memory_.get(); }
  const std::byte* data() const { return memory_.get(); }

  // The bytes of a row's leading columns.
  void copy_row(std::int64_t row, std::int64_t columns, std::byte* to) const;
  void paste_row(std::int64_t row, const std::byte* from);  // a whole one
  std::size_t offset_of(std::int64_t row) const;            // in bytes

  // Copies the leading columns of a row of the same type, and its factor. The rest become NaN.
  void take_row(std::int64_t row, const Tensor& source, std::int64_t source_row,
                std::int64_t columns);

  // `values` holds whole rows.
  void read_rows(std::int64_t first_row, std::span<float> values) const;
  void write_rows(std::int64_t first_row, std::span<const float> values);
  void read_stored(std::int64_t row, std::span<float> numbers) const;  // one row, with no scale

  // Rounds `values`, which are in b, h, s, d order.
  void assign(const double* values);

 private:
  std::size_t adjacent_elements(std::size_t wanted) const;

  Shape shape_;
  HostMemory memory_;
  std::vector<float> factors_;
};

// An unset tensor of that shape with the scale of `like`. If that has factors, its own are 1.
Tensor scaled_like(const Tensor& like, Shape shape);

// The stored numbers of an 8-bit tensor in a 16-bit type, which holds them all, in the same layout
// and with the same factors. A latent cache gives its values.
Tensor widened(const Tensor& tensor, Element wide_type = Element::kBf16);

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
