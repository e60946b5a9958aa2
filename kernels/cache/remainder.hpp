#pragma once

#include "runtime/instance.hpp"

namespace fmha::kernels::cache {

// Throws Unsupported where the fields about splits, the cache and RoPE contradict each other.
void check_description(const fmha_problem& problem);

// Its own, and those that a prelude gives every forward instance.
uint32_t features_with_prelude(const Instance& instance);

// What is left for an instance once the prelude has run. Q, where that turns it, is in the
// workspace as b, s, h, d. So is V, where it was by columns, as b, h, s, d: each row keeps its
// batch entry or page, and its place in that.
class Remainder {
 public:
  Remainder(const Instance& instance, const fmha_problem& whole);
  explicit Remainder(const fmha_problem& whole, bool reads_columns = false);

  const fmha_problem& problem() const { return problem_; }

  const bool transposes_values;

 private:
  fmha_problem problem_;
};

}  // namespace fmha::kernels::cache
