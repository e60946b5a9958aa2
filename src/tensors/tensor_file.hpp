#pragma once

#include <fstream>
#include <optional>
#include <string>

#include "tensors/safetensors_header.hpp"
#include "tensors/tensor.hpp"

namespace fmha {

// For the dtypes F16, BF16, F32, F8_E4M3 and F8_E5M2.
std::optional<Element> float_element(std::string_view dtype);

// An open safetensors file. Everything here throws BadTensorFile.
class TensorFile {
 public:
  explicit TensorFile(const std::string& path);

  const FileHeader& header() const { return header_; }

  // A tensor that has a `float_element`. `extents` are as many elements as it has.
  Tensor read_floats(const std::string& name, Shape extents);

  // One positive, normal number in F32, of any rank.
  float read_scale(const std::string& name);

  // A list of I32 or I64, with from 1 to kMaxSequences numbers from 0 to kMaxSize.
  std::vector<std::int64_t> read_lengths(const std::string& name);

 private:
  void read(std::uint64_t offset, std::uint64_t bytes, void* to);

  std::ifstream file_;
  FileHeader header_;
};

}  // namespace fmha
