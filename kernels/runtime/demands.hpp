// What only the compiler knows of an instance. Code that is compiled at run time holds it as data.
#pragma once

namespace fmha::kernels {

struct Demands {
  static constexpr int kLaunches = 3;  // main, before and after, as in an Instance

  char tag[16] = "fmha's demands:";  // by which it is found in any vendor's binary
  unsigned features = 0;
  int threads[kLaunches] = {};
  int shared_bytes[kLaunches] = {};
  int partial_bytes = 0;
};

template <class Compiled>
constexpr Demands demands_of(const Compiled& one) {
  return {.features = one.features,
          .threads = {one.main.threads, one.before.threads, one.after.threads},
          .shared_bytes = {one.main.shared_bytes, one.before.shared_bytes, one.after.shared_bytes},
          .partial_bytes = one.partial_bytes};
}

}  // namespace fmha::kernels
