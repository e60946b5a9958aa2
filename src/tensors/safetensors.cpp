#include "tensors/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

namespace fmha {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

const char* type_name(Element element) {
  constexpr const char* kNames[] = {"F16", "BF16", "F32", "U8", "U64", "F8_E4M3", "F8_E5M2", "I32"};
  return kNames[static_cast<int>(element)];
}

void append(std::string& file, const void* data, std::size_t bytes) {
  file.append(static_cast<const char*>(data), bytes);
}

void append(std::string& file, const Archive::Entry& entry) {
  const Shape& logical = entry.padding.logical_shape();
  const std::size_t start = file.size();
  const bool integer = logical.element == Element::kUint8 || logical.element == Element::kUint64;
  file.append(logical.bytes(), integer ? '\0' : '\xFF');
  auto* const data = reinterpret_cast<std::byte*>(file.data() + start);
  for (std::int64_t index = 0; index < entry.tensor->shape().total_rows(); ++index) {
    const auto [row, columns] = entry.padding.row(index);
    if (columns > 0) entry.tensor->copy_row(index, columns, data + row * logical.row_bytes());
  }
}

}  // namespace

std::string to_safetensors(Archive archive) {
  // With the widest types first, every tensor is aligned.
  std::ranges::stable_sort(archive.tensors, std::greater(), [](const Archive::Entry& entry) {
    return size_of(entry.tensor->shape().element);
  });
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
  for (const auto& [name, number] : archive.numbers) declare(name, "F32", {1}, sizeof number);
  for (const Archive::Entry& entry : archive.tensors) {
    const Shape& shape = entry.padding.logical_shape();
    std::vector<std::int64_t> extents = {shape.batch, shape.heads, shape.rows, shape.columns};
    extents.resize(entry.axes);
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
  for (const auto& [name, number] : archive.numbers) append(file, &number, sizeof number);
  for (const Archive::Entry& entry : archive.tensors) append(file, entry);
  return file;
}

}  // namespace fmha
