// A problem's sequences, in a form that outlives `prepare`.
#pragma once

#include <cstdint>
#include <vector>

#include "fmha/backend.h"

namespace fmha::backends {

// Where the problem lists none, each batch entry is one.
class Sequences {
 public:
  // Throws std::invalid_argument if one leaves the tensors, or two share a row. Keys in a
  // cache may be shared, and with pages they have no limit here.
  explicit Sequences(const fmha_problem& problem);

  std::int64_t size() const { return size_; }
  fmha_sequence operator[](std::int64_t index) const;

  std::int64_t most_queries() const { return most_queries_; }
  std::int64_t most_keys() const { return most_keys_; }

 private:
  std::vector<fmha_sequence> listed_;
  std::int64_t size_;
  std::int64_t most_queries_;
  std::int64_t most_keys_;
};

}  // namespace fmha::backends
