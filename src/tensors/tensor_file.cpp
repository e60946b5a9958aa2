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
namespace {

[[noreturn]] void refuse_form(const std::string& name, const StoredTensor& stored,
                              std::string_view form) {
  throw BadTensorFile(fmt::format("tensor '{}' is {} of the shape [{}]; save it as {}", name,
                                  excerpt(stored.dtype), fmt::join(stored.shape, ", "), form));
}

// 0 unless it has I32 or I64.
std::uint64_t count_integers(const StoredTensor& stored) {
  if (stored.dtype == "I32") return stored.bytes / sizeof(std::int32_t);
  return stored.dtype == "I64" ? stored.bytes / sizeof(std::int64_t) : 0;
}

}  // namespace

std::optional<Element> float_element(std::string_view dtype) {
  if (dtype == "F16") return Element::kFp16;
  if (dtype == "BF16") return Element::kBf16;
  if (dtype == "F32") return Element::kFp32;
  if (dtype == "F8_E4M3") return Element::kE4m3;
  if (dtype == "F8_E5M2") return Element::kE5m2;
  return std::nullopt;
}

std::optional<Element> integer_element(std::string_view dtype) {
  if (dtype == "BOOL" || dtype == "U8") return Element::kUint8;
  if (dtype == "I32") return Element::kInt32;
  if (dtype == "I64") return Element::kUint64;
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

template <class Number>
std::vector<Number> TensorFile::read_all(const StoredTensor& stored) {
  std::vector<Number> numbers(stored.bytes / sizeof(Number));
  read(stored.offset, stored.bytes, numbers.data());
  return numbers;
}

void TensorFile::read_bytes(const std::string& name, std::uint64_t offset,
                            std::span<std::byte> to) {
  const StoredTensor& stored = header_.tensors.at(name);
  if (offset + to.size() > stored.bytes) throw std::logic_error(name + " is read past its end");
  read(stored.offset + offset, to.size(), to.data());
}

std::vector<float> TensorFile::read_scales(const std::string& name) {
  const StoredTensor& stored = header_.tensors.at(name);
  std::vector<float> scales;
  if (stored.dtype == "F32" && stored.bytes <= kMaxIntegers) scales = read_all<float>(stored);
  if (std::ranges::adjacent_find(scales, std::not_equal_to()) == scales.end() && !scales.empty()) {
    scales.resize(1);
  } else if (scales.empty() || stored.shape.size() < 2 || stored.shape.size() > 3) {
    refuse_form(name, stored,
                "one F32, the scale of a whole tensor, or as F32 by sequence and head, or by those "
                "and block");
  }
  for (const float scale : scales) {
    if (std::isnormal(scale) && scale > 0) continue;
    throw BadTensorFile(
        fmt::format("tensor '{}' is {}; save a positive, finite scale", name, scale));
  }
  return scales;
}

std::vector<double> TensorFile::read_numbers(const std::string& name) {
  const StoredTensor& stored = header_.tensors.at(name);
  if (stored.bytes > 0 && stored.bytes <= 2 * sizeof(double)) {
    if (stored.dtype == "F64") return read_all<double>(stored);
    if (count_integers(stored) > 0) {
      const std::vector<std::int64_t> integers = read_integers(name);
      return {integers.begin(), integers.end()};
    }
    std::optional<Element> element = float_element(stored.dtype);
    if (!element) element = integer_element(stored.dtype);
    if (element) {
      std::vector<float> values(stored.bytes / size_of(*element));
      decode(*element, read_all<std::byte>(stored).data(), values);
      return {values.begin(), values.end()};
    }
  }
  refuse_form(name, stored, "one or two numbers, in BOOL, I32, I64, F32 or F64");
}

std::vector<std::int64_t> TensorFile::read_integers(const std::string& name) {
  const StoredTensor& stored = header_.tensors.at(name);
  if (const std::uint64_t count = count_integers(stored); count < 1 || count > kMaxIntegers)
    refuse_form(name, stored, fmt::format("I32 or I64, with 1 to {} numbers", kMaxIntegers));
  if (stored.dtype == "I64") return read_all<std::int64_t>(stored);
  const std::vector<std::int32_t> narrow = read_all<std::int32_t>(stored);
  return {narrow.begin(), narrow.end()};
}

std::vector<std::int64_t> TensorFile::read_lengths(const std::string& name) {
  const StoredTensor& stored = header_.tensors.at(name);
  if (const std::uint64_t count = count_integers(stored);
      stored.shape.size() > 1 || count < 1 || count > kMaxSequences) {
    refuse_form(name, stored, fmt::format("I32 or I64, a list of 1 to {} lengths", kMaxSequences));
  }
  std::vector<std::int64_t> lengths = read_integers(name);
  const auto [least, most] = std::ranges::minmax(lengths);
  if (least >= 0 && most <= kMaxSize) return lengths;
  throw BadTensorFile(fmt::format("tensor '{}' has the length {}; use 0 to {}", name,
                                  least < 0 ? least : most, kMaxSize));
}

}  // namespace fmha
