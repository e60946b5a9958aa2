// The `indices` of the file of -load.
#pragma once

#include <string>

#include "operands/roles.hpp"
#include "problem/key_lists.hpp"

namespace fmha {

// They have the shape of the problem's, without its pads.
class StoredLists {
 public:
  StoredLists(const Problem& problem, Tensor stored);  // which must outlive it

  void read(const Place& query, KeyList& list) const;

  // Throws BadTensorFile where a list has one of its sequence's keys twice.
  void check(const std::string& name) const;

  void fill(Tensor& indices) const;

 private:
  const Problem& problem_;
  Tensor stored_;
  Places places_;
};

}  // namespace fmha
