#pragma once

#include "runtime/instance.hpp"

namespace fmha::kernels::cache {

// Throws Unsupported where the fields about splits, the cache and RoPE contradict each other.
void check_description(const fmha_problem& problem);

// Its own, and those that a prelude gives every forward instance.
uint32_t features_with_prelude(const Instance& instance);

// What is left for an instance once the prelude has run. What that turns or gathers is in the
// workspace, dense as b, h, s, d, or Q as b, s, h, d. The gathered keys of sequences of their own
// lengths are packed into one batch entry, which stands for all.
class Remainder {
 public:
  Remainder(const Instance& instance, const fmha_problem& whole);

  // By default, for a plan that reads K and V where they lie.
  explicit Remainder(const fmha_problem& whole, bool gathers = false, bool widens = false);

  const fmha_problem& problem() const { return problem_; }

  // Why no instance can take it; null if one may.
  const char* refusal() const;

  const bool gathers_values;
  const bool gathers_keys;
  const bool widens_keys;  // and values, from `fp8_kv`

 private:
  fmha_problem problem_;
};

}  // namespace fmha::kernels::cache
