// What the file of -load says of its sequences.
#pragma once

#include <string>
#include <vector>

#include "operands/input_names.hpp"
#include "tensors/tensor_file.hpp"

namespace fmha {

// The integers of a tensor.
struct StoredList {
  std::string name;
  std::vector<std::int64_t> values;  // empty where the file has none

  bool empty() const { return values.empty(); }
  std::int64_t size() const { return std::ssize(values); }
};

struct StoredSequences {
  struct Side {
    StoredList starts;   // of each sequence among packed rows, and then the end
    StoredList lengths;  // as given, or else from the starts
  };

  Side queries, keys;
  Side new_keys;               // empty where they are as many as the queries
  bool keys_lack_new = false;  // their lengths are those from before the append
  StoredList block_table, cache_index;
  std::int64_t table_columns = 0;
};

// Throws BadTensorFile.
StoredSequences read_sequences(TensorFile& file, const InputNames& names);

}  // namespace fmha
