#include "tensors/tensor_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "problem/text.hpp"

namespace fmha {

std::optional<Element> float_element(std::string_view dtype) {
  if (dtype == "F16") return Element::kFp16;
  if (dtype == "BF16") return Element::kBf16;
  if (dtype == "F32") return Element::kFp32;
  if (dtype == "F8_E4M3") return Element::kE4m3;
  if (dtype == "F8_E5M2") return Element::kE5m2;
  return std::nullopt;
}

TensorFile::TensorFile(const std::string& path) {
  // This refuses a pipe, which could not be read again for each case, before opening it would wait.
  std::error_code cause;
  const std::uint64_t file_bytes = std::filesystem::file_size(path, cause);
  if (!cause) file_.open(path, std::ios::binary);
  if (!file_.is_open()) {
    throw BadTensorFile(fmt::format("it cannot be read: {}; name a regular safetensors file",
                                    cause ? cause.message() : std::strerror(errno)));
  }
  std::string head(std::min(file_bytes, kLengthBytes), '\0');
  read(0, head.size(), head.data());
  head.resize(safetensors_head_bytes(head, file_bytes));
  read(0, head.size(), head.data());
  header_ = parse_safetensors_header(head, file_bytes);
}

void TensorFile::read(std::uint64_t offset, std::uint64_t bytes, void* to) {
  file_.seekg(static_cast<std::streamoff>(offset));
  if (file_.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes))) return;
  throw BadTensorFile(fmt::format(
      "its {} bytes from byte {} on cannot be read; leave the file alone while it is in use", bytes,
      offset));
}

Tensor TensorFile::read_floats(const std::string& name, Shape extents) {
  const StoredTensor& stored = header_.tensors.at(name);
  extents.element = float_element(stored.dtype).value();
  if (extents.bytes() != stored.bytes) throw std::logic_error(name + " is read in another size");
  if (const std::uint64_t free = free_host_bytes(); stored.bytes > free) {
    throw BadTensorFile(fmt::format(
        "tensor '{}' has {} bytes, and {} bytes of memory are free; save fewer heads or rows", name,
        stored.bytes, free));
  }
  Tensor tensor(extents);
  read(stored.offset, stored.bytes, tensor.data());
  return tensor;
}

float TensorFile::read_scale(const std::string& name) {
  const StoredTensor& stored = header_.tensors.at(name);
  float scale = 0;
  if (stored.dtype != "F32" || stored.bytes != sizeof scale) {
    throw BadTensorFile(fmt::format(
        "tensor '{}' is {} of the shape [{}]; save it as one F32, the scale of a whole tensor",
        name, excerpt(stored.dtype), fmt::join(stored.shape, ", ")));
  }
  read(stored.offset, stored.bytes, &scale);
  if (std::isnormal(scale) && scale > 0) return scale;
  throw BadTensorFile(fmt::format("tensor '{}' is {}; save a positive, finite scale", name, scale));
}

std::vector<std::int64_t> TensorFile::read_lengths(const std::string& name) {
  const StoredTensor& stored = header_.tensors.at(name);
  if ((stored.dtype != "I32" && stored.dtype != "I64") || stored.shape.size() != 1 ||
      stored.shape[0] < 1 || stored.shape[0] > kMaxSequences) {
    throw BadTensorFile(fmt::format(
        "tensor '{}' is {} of the shape [{}]; save it as I32 or I64, a list of 1 to {} lengths",
        name, excerpt(stored.dtype), fmt::join(stored.shape, ", "), kMaxSequences));
  }
  std::vector<std::int64_t> lengths(stored.shape[0]);
  if (stored.dtype == "I64") {
    read(stored.offset, stored.bytes, lengths.data());
  } else {
    std::vector<std::int32_t> narrow(lengths.size());
    read(stored.offset, stored.bytes, narrow.data());
    std::ranges::copy(narrow, lengths.begin());
  }
  const auto [least, most] = std::ranges::minmax(lengths);
  if (least >= 0 && most <= kMaxSize) return lengths;
  throw BadTensorFile(fmt::format("tensor '{}' has the length {}; use 0 to {}", name,
                                  least < 0 ? least : most, kMaxSize));
}

}  // namespace fmha
