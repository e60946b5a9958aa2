#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fmha/backend.h"
#include "measure/method.hpp"
#include "problem/problem.hpp"
#include "results/result.hpp"

namespace fmha {

enum class Verify { kOff, kEigen, kGpu, kAuto };

struct RunOptions {
  Verify verify = Verify::kAuto;
  std::optional<double> rtol, atol;  // either selects the allclose rule
  int warmup = 5;
  std::optional<int> repeat = 20;  // empty: until the median settles
  Timer timer = Timer::kGpu;
  bool cold_cache = true;
  std::optional<std::string> kernel_filter;  // a regular expression; every match runs
  int sm_count = 0;
  std::string dump;                                        // a safetensors file to write, or empty
  std::function<void(const std::string& stage)> on_stage;  // for a progress bar; may be empty
  double rest_ms = kRestMs;                                // between rounds on a GPU
  bool guard_bands = true;  // without them a memory checker sees each buffer's true ends
};

// Device and host memory that the tensors of a problem take, for -dry-run.
double tensor_bytes(const Problem& problem);

// Takes problems through backends. It keeps the last forward reference, so that the backward case
// of the same problem does not compute it again.
class Runner {
 public:
  // Throws std::regex_error on a kernel filter that does not parse.
  Runner(const std::vector<const fmha_backend*>& backends, RunOptions options);
  ~Runner();

  // One result per backend, or per backend and matching kernel under a kernel filter. The backends
  // share the input tensors and take turns at the timer. A failure is a result, not an exception.
  // Matching kernels that cannot do the problem are left out, unless none can. A backend that lists
  // no kernels ignores the filter.
  std::vector<Result> run(const Problem& problem);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fmha
