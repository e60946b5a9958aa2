// Which axes of a file's tensors are the heads, and which the rows.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "operands/input_sequences.hpp"
#include "operands/roles.hpp"

namespace fmha {

// A stored tensor, or one of those that it joins, with the axes b, h, s, d.
struct View {
  std::string name;
  Shape shape;
  std::int64_t first = 0;  // this and the strides count stored rows
  std::int64_t batch_stride = 0, head_stride = 0, row_stride = 0;
  bool of_tokens = false;  // it has no batch axis
};

struct Views {
  Layout layout;
  std::map<Role, View> plain;   // of Q, K, V, dO, the bias, the slopes, the sinks and the lists
  std::map<Role, View> caches;  // of K and V, whose plain ones are then the new rows
  std::optional<View> mask;     // of integers that are 0 at a hidden score, or of floats to add
};

// In the `given` order, or else in the one that the names and sizes leave. Throws BadTensorFile,
// also where they leave both.
Views read_views(const FileHeader& header, const InputNames& names,
                 const StoredSequences& sequences, std::optional<Layout> given);

}  // namespace fmha
