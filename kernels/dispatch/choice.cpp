#include "dispatch/choice.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

namespace fmha::kernels {
namespace {

using Candidates = std::vector<const Instance*>;

template <class Fits>
void narrow(Candidates& candidates, Fits fits, const std::string& reason) {
  std::erase_if(candidates, [&](const Instance* instance) { return !fits(*instance); });
  if (candidates.empty()) throw Unsupported(reason);
}

void narrow_by_head_dim(Candidates& candidates, const char* flag, int64_t dim,
                        const std::string& where) {
  int largest = 0;
  for (const Instance* instance : candidates) largest = std::max(largest, instance->head_dim);
  narrow(
      candidates,
      [&](const Instance& instance) { return dim > 0 && dim % 8 == 0 && dim <= instance.head_dim; },
      "no instance for " + std::string(flag) + "=" + std::to_string(dim) + where +
          "; head dims are multiples of 8 up to " + std::to_string(largest));
}

}  // namespace

const Instance& choose(std::span<const Instance* const> instances, const fmha_problem& problem,
                       const char* name, const Gpu& gpu) {
  Candidates candidates(instances.begin(), instances.end());
  if (name != nullptr) {
    narrow(
        candidates, [&](const Instance& instance) { return std::strcmp(instance.name, name) == 0; },
        "no instance is called " + std::string(name));
  }
  const std::string where = " on sm_" + std::to_string(gpu.compute_capability);
  narrow(
      candidates,
      [&](const Instance& instance) {
        return instance.family->compute_capability == gpu.compute_capability;
      },
      "this build has no instance that runs" + where + "; the kernels need a Hopper GPU (sm_90a)");
  narrow(
      candidates,
      [&](const Instance& instance) {
        return instance.family->direction == problem.direction &&
               instance.type == problem.input_type && instance.type == problem.output_type;
      },
      "no instance for this direction and -prec" + where);
  narrow_by_head_dim(candidates, "-d", problem.d, where);
  narrow_by_head_dim(candidates, "-d_v", problem.d_v, where);

  std::string reason;
  std::erase_if(candidates, [&](const Instance* instance) {
    try {
      instance->family->check(problem);
      return false;
    } catch (const Unsupported& error) {
      reason = error.what();
      return true;
    }
  });
  if (candidates.empty()) throw Unsupported(reason);

  const auto rank = [&](const Instance* instance) {
    return std::pair(instance->head_dim, instance->family->cost(*instance, problem, gpu));
  };
  return **std::min_element(
      candidates.begin(), candidates.end(),
      [&](const Instance* a, const Instance* b) { return rank(a) < rank(b); });
}

}  // namespace fmha::kernels
