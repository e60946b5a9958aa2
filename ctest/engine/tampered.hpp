// An honest backend with faults planted in it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fmha/backend.h"

namespace fmha::testing {

struct Launch {
  const fmha_problem& problem;
  const fmha_buffers& buffers;
  void* stream;
  int number;                             // of this plan's launches, from 0
  std::function<void(void* stream)> run;  // the honest backend, on these buffers

  void run_honestly() const { run(stream); }
};

// At most two exist at once. Its report counts the plan's launches.
class Tampered {
 public:
  explicit Tampered(const fmha_backend* honest);
  Tampered(const Tampered&) = delete;
  Tampered& operator=(const Tampered&) = delete;
  ~Tampered();

  fmha_backend backend;
  const fmha_backend* honest;

  // May change what the honest backend is asked. An exception makes the problem unsupported.
  std::function<void(fmha_problem&)> on_prepare = [](fmha_problem&) {};
  // An exception becomes FMHA_ERROR.
  std::function<void(const Launch&)> on_launch = &Launch::run_honestly;
  std::uint64_t extra_workspace = 0;
  bool own_dropout = false;
  std::vector<fmha_kernel_info>
      kernels;  // if not empty, listed and taken in the honest ones' place
};

}  // namespace fmha::testing
