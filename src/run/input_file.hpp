// The file that -load reads.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "run/roles.hpp"
#include "tensors/tensor_file.hpp"

namespace fmha {

// The inputs among a file's tensors. Everything here throws BadTensorFile.
class InputFile {
 public:
  struct Input {
    std::string name;             // as the file spells it
    Shape shape;                  // as b, h, s, d, or for the slopes b, h, 1, 1
    std::string scale_name = {};  // of the tensor that gave the shape its scale, or empty
  };

  struct Lengths {
    std::string name;
    std::vector<std::int64_t> values;  // empty where the file has none
  };

  // Refuses a wrong dtype or rank.
  explicit InputFile(const std::string& path);

  const FileHeader& header() const { return file_.header(); }
  const Input* find(Role role) const;  // null where the file has none
  const Lengths& query_lengths() const { return query_lengths_; }
  const Lengths& key_lengths() const { return key_lengths_; }

  // The inputs that a valid problem takes from the file: those that it has, and gives no style.
  std::vector<Role> supplied(const Problem& problem) const;

  // Refuses shapes and lengths other than the problem's.
  void check_shapes(const Problem& problem) const;

  // Once the shapes are right: refuses a value that counts and is not finite in the precision.
  void check_values(const Problem& problem, Role role);

  // The same, while it fills the problem's tensor. Padding gets NaN. An 8-bit tensor gets the scale
  // of its range, or else the file's if that has the same type, or else one from the values.
  void fill(const Problem& problem, Role role, Tensor& tensor);

 private:
  Input read_input(Role role, const std::string& name);
  float convert(const Problem& problem, Role role, Tensor* tensor);  // the largest magnitude

  TensorFile file_;
  std::map<Role, Input> inputs_;
  Lengths query_lengths_, key_lengths_;
};

}  // namespace fmha
