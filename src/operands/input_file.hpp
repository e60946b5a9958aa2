// The file that -load reads.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "operands/input_rows.hpp"

namespace fmha {

// A mask of integers comes as 0 and -inf.
void read_as_bias(const Tensor& stored, std::int64_t row, std::span<float> values);

// The inputs among a file's tensors. Everything here throws BadTensorFile.
class InputFile {
 public:
  // `axes` and `ignored` are -load_axes and -load_ignore. Refuses a file whose meaning is in doubt.
  InputFile(TensorFile file, std::optional<Layout> axes, std::string_view ignored);
  explicit InputFile(const Problem& problem);

  const FileHeader& header() const { return file_.header(); }
  const InputNames& names() const { return names_; }
  const Arrangement& contents() const { return contents_; }
  std::vector<double> read_numbers(const std::string& name) { return file_.read_numbers(name); }

  const StoredInput* find(Role role) const;  // null where the file has none

  Tensor read(const StoredInput& input) { return gather(file_, input); }

  const StoredInput* booleans() const;             // its mask, unless that holds floats
  std::vector<const StoredInput*> biases() const;  // its bias and a mask of floats, to be summed

  // Whether the problem has an elementwise bias that only they can supply, as 0 and -inf.
  bool booleans_are_bias(const Problem& problem) const;

  // What that role is made of: at most one tensor, unless it is the bias.
  std::vector<const StoredInput*> terms(const Problem& problem, Role role) const;

  // The inputs that a valid problem takes from the file: those that it has, and gives no style.
  std::vector<Role> supplied(const Problem& problem) const;

  // Refuses shapes and lengths other than the problem's.
  void check_shapes(const Problem& problem) const;

  // Once the shapes are right: refuses a value that counts and is not finite in the precision, a
  // list that has a key twice, and a shared prefix that the sequences do not have in common.
  void check_values(const Problem& problem, Role role);

  // The same, while it fills the problem's tensor. Padding gets NaN. An 8-bit tensor gets the scale
  // of its range, or else the file's if that has the same type, or else one from the values.
  void fill(const Problem& problem, Role role, Tensor& tensor);

 private:
  void read_scales(const std::string& name, StoredInput& input);
  void fill_mask(const Problem& problem, Tensor& tensor);
  void check_prefix(const Problem& problem, Role role);
  float convert(const Problem& problem, Role role, Tensor* tensor);  // the largest magnitude

  TensorFile file_;
  InputNames names_;
  Arrangement contents_;
};

}  // namespace fmha
