#include "tensors/safetensors.hpp"

#include <bit>
#include <nlohmann/json.hpp>

namespace fmha {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

const char* type_name(Element element) {
  constexpr const char* kNames[] = {"F16", "BF16", "F32"};
  return kNames[static_cast<int>(element)];
}

void append(std::string& file, const void* data, std::size_t bytes) {
  file.append(static_cast<const char*>(data), bytes);
}

}  // namespace

std::string to_safetensors(const Archive& archive) {
  nlohmann::json header = {{"__metadata__", archive.metadata}};
  std::size_t end = 0;
  const auto declare = [&](const std::string& name, const char* type,
                           const std::vector<std::int64_t>& shape, std::size_t bytes) {
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {end, end + bytes}}};
    end += bytes;
  };
  for (const auto& [name, list] : archive.lists) {
    declare(name, "I32", {std::ssize(list)}, std::span(list).size_bytes());
  }
  for (const Archive::Entry& entry : archive.tensors) {
    const Shape& shape = entry.tensor->shape();
    std::vector<std::int64_t> extents = {shape.batch, shape.heads, shape.rows};
    if (!entry.one_per_row) extents.push_back(shape.columns);
    declare(entry.name, type_name(shape.element), extents, shape.bytes());
  }
  std::string text = header.dump();
  const std::uint64_t length = (text.size() + 7) / 8 * 8;  // readers map the data in place
  text.resize(length, ' ');

  std::string file;
  file.reserve(sizeof length + length + end);
  append(file, &length, sizeof length);
  file += text;
  for (const auto& [name, list] : archive.lists) {
    append(file, list.data(), std::span(list).size_bytes());
  }
  for (const Archive::Entry& entry : archive.tensors) {
    const Shape& shape = entry.tensor->shape();
    for (std::int64_t row = 0; row < shape.total_rows(); ++row) {
      append(file, entry.tensor->row(row), shape.row_bytes());
    }
  }
  return file;
}

}  // namespace fmha
