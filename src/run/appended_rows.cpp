#include "run/appended_rows.hpp"

#include "tensors/guarded_buffer.hpp"

namespace fmha {

AppendedRows::AppendedRows(Device& device, PitchedRegion cache, const Tensor& layout,
                           const std::vector<std::int64_t>& rows)
    : starts_(device, rows.size() * sizeof(std::int64_t)),
      taken_(device, rows.size() * layout.shape().row_bytes()) {
  const Shape& shape = layout.shape();
  rows_ = {.tensor = cache.region.data(),
           .starts = reinterpret_cast<const std::int64_t*>(starts_.region().data()),
           .columns = static_cast<std::size_t>(shape.columns),
           .column_stride = shape.strides().column * size_of(shape.element),
           .element_bytes = size_of(shape.element)};
  std::vector<std::int64_t> starts = rows;
  for (std::int64_t& start : starts) {
    const std::size_t offset = layout.offset_of(start);
    start = static_cast<std::int64_t>(offset / cache.width * cache.pitch + offset % cache.width);
  }
  device.upload(starts_.region(), reinterpret_cast<const std::byte*>(starts.data()));
  device.wait();
}

void AppendedRows::take() { taken_.device().take_rows(rows_, taken(), kPoison); }

}  // namespace fmha
