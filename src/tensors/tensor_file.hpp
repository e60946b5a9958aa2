#pragma once

#include <fstream>
#include <optional>
#include <string>

#include "tensors/safetensors_header.hpp"
#include "tensors/tensor.hpp"

namespace fmha {

// For the dtypes F16, BF16, F32, F8_E4M3 and F8_E5M2.
std::optional<Element> float_element(std::string_view dtype);

// For BOOL, U8, I32 and I64. Only whether a number is 0 can be told from all of them.
std::optional<Element> integer_element(std::string_view dtype);

inline constexpr std::int64_t kMaxIntegers = 1 << 26;  // of a block table, or of a tensor of scales

// An open safetensors file. Everything here throws BadTensorFile.
class TensorFile {
 public:
  explicit TensorFile(const std::string& path);

  const FileHeader& header() const { return header_; }

  void read_bytes(const std::string& name, std::uint64_t offset, std::span<std::byte> to);

  // Positive, normal numbers in F32. One that is repeated in a tensor of any shape comes alone, and
  // several must have two or three axes.
  std::vector<float> read_scales(const std::string& name);

  // A tensor of one or two numbers, of any usual dtype.
  std::vector<double> read_numbers(const std::string& name);

  // I32 or I64 of any shape, with at most kMaxIntegers numbers.
  std::vector<std::int64_t> read_integers(const std::string& name);

  // One number or a list, of I32 or I64, with from 1 to kMaxSequences numbers from 0 to kMaxSize.
  std::vector<std::int64_t> read_lengths(const std::string& name);

 private:
  void read(std::uint64_t offset, std::uint64_t bytes, void* to);
  template <class Number>
  std::vector<Number> read_all(const StoredTensor& stored);

  std::ifstream file_;
  FileHeader header_;
};

}  // namespace fmha
