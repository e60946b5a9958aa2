// A problem's tensors: their shapes, their contents on the host, and how others are told of them.
#pragma once

#include <map>
#include <span>

#include "fmha/backend.h"
#include "problem/problem.hpp"
#include "reference/reference.hpp"
#include "tensors/tensor.hpp"

namespace fmha {

// An input's number is also its random stream, so new roles go at the end.
enum class Role { kQ, kK, kV, kO, kLse, kDo, kDq, kDk, kDv };

const char* name_of(Role role);
std::span<const Role> roles_of(Direction direction);
std::span<const Role> inputs_of(Direction direction);
std::span<const Role> outputs_of(Direction direction);

Shape shape_of(const Problem& problem, Role role);

fmha_problem to_interface(const Problem& problem);

// The sizes, scale and mask, without any data.
reference::Attention to_reference(const Problem& problem);

// Host copies of all the tensors. Q, K, V and dO are filled; the rest are unset at first.
class Operands {
 public:
  explicit Operands(const Problem& problem);

  const Problem& problem() const { return problem_; }
  Tensor& operator[](Role role) { return tensors_.at(role); }
  const Tensor& operator[](Role role) const { return tensors_.at(role); }

  reference::Attention attention() const;

 private:
  Problem problem_;
  std::map<Role, Tensor> tensors_;
};

}  // namespace fmha
