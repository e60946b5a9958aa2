#pragma once

#include <vector>

#include "dispatch/instance.hpp"

namespace fmha::kernels::cache {

// Throws Unsupported where the fields about splits, the cache and RoPE contradict each other.
void check_description(const fmha_problem& problem);

// Its own, and those that a prelude gives every forward instance.
uint32_t features_with_prelude(const Instance& instance);

// What is left for an instance once the prelude has run. What that turns or gathers is in the
// workspace, dense as b, h, s, d.
class Remainder {
 public:
  Remainder(const Instance& instance, const fmha_problem& whole);
  Remainder(const Remainder&) = delete;
  Remainder& operator=(const Remainder&) = delete;

  const fmha_problem& problem() const { return problem_; }

  const bool gathers_values;
  const bool gathers_keys;

 private:
  void pack_keys();

  fmha_problem problem_;
  std::vector<fmha_sequence> sequences_;
};

}  // namespace fmha::kernels::cache
