// A problem's sequences, in a form that outlives `prepare`.
#pragma once

#include <cstdint>
#include <vector>

#include "fmha/backend.h"

namespace fmha::backends {

// One side's lengths in memory, which may hold anything. They are cut as the interface says.
struct StoredLengths {
  struct Rows {
    std::int64_t first, count;
  };

  Rows operator[](std::int64_t n) const;

  const std::int32_t *starts, *lengths;
  std::int64_t extent, most;
};

// Where the problem lists none, each batch entry is one.
class Sequences {
 public:
  // Throws std::invalid_argument if one leaves the tensors, or two share a row. Keys in a
  // cache may be shared, and with pages they have no limit here. With `device_lengths` every
  // sequence is as long as one may be.
  explicit Sequences(const fmha_problem& problem);

  // Those of one run with `device_lengths`, whose buffers the host can read. They are cut as the
  // interface says, and one that would write the rows of an earlier one is left empty.
  Sequences(const fmha_problem& problem, const fmha_buffers& buffers);

  std::int64_t size() const { return size_; }
  fmha_sequence operator[](std::int64_t index) const;

  std::int64_t most_queries() const { return most_queries_; }
  std::int64_t most_keys() const { return most_keys_; }

  // What dropout numbers its draws by.
  std::int64_t query_bound() const { return query_bound_; }
  std::int64_t key_bound() const { return key_bound_; }

 private:
  void take_listed(const fmha_problem& problem);
  void take_bounds(const fmha_problem& problem);

  std::vector<fmha_sequence> listed_;
  std::int64_t size_;
  std::int64_t most_queries_;
  std::int64_t most_keys_;
  std::int64_t query_bound_ = 0, key_bound_ = 0;
};

}  // namespace fmha::backends
