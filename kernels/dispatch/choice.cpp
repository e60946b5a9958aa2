#include "dispatch/choice.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

#include "cache/remainder.hpp"
#include "dispatch/architecture.hpp"
#include "runtime/shapes.hpp"
#include "variant/features.hpp"
#include "variant/mask.hpp"

namespace fmha::kernels {
namespace {

using Candidates = std::vector<const Instance*>;

template <class Fits>
void narrow(Candidates& candidates, Fits fits, const std::string& reason) {
  std::erase_if(candidates, [&](const Instance* instance) { return !fits(*instance); });
  if (candidates.empty()) throw Unsupported(reason);
}

bool takes_types(const Instance& instance, const fmha_problem& p) {
  return backends::takes_type(instance.type, instance.features, p.input_type) &&
         (p.output_type == p.input_type || p.output_type == backends::wide_type(p.input_type));
}

void narrow_by_dim(Candidates& candidates, const char* flag, int64_t dim, int Instance::*limit,
                   const std::string& where) {
  int largest = 0;
  for (const Instance* instance : candidates) largest = std::max(largest, instance->*limit);
  narrow(
      candidates,
      [&](const Instance& instance) { return dim > 0 && dim % 8 == 0 && dim <= instance.*limit; },
      "no instance for " + std::string(flag) + "=" + std::to_string(dim) + where +
          "; head dims are multiples of 8 up to " + std::to_string(largest));
}

void narrow_by_family(Candidates& candidates, const fmha_problem& problem,
                      const std::string& where) {
  const auto refusal = [&](const Instance& instance) {
    if (instance.family->refusal == nullptr) return std::string();
    return instance.family->refusal(cache::Remainder(instance, problem).problem());
  };
  narrow(
      candidates, [&](const Instance& instance) { return refusal(instance).empty(); },
      "no instance" + where + " for this problem: " + refusal(*candidates.front()));
}

// Estimates cost time, so they only decide between instances that are otherwise equal.
const Instance& best_of(Candidates candidates, const fmha_problem& problem, const Gpu& gpu) {
  const auto excels = [&](const Instance* instance) {
    return instance->family->excels != nullptr && instance->family->excels(problem);
  };
  if (std::ranges::any_of(candidates, excels)) std::erase_if(candidates, std::not_fn(excels));
  const auto rank = [](const Instance* instance) {
    return std::tuple(instance->family->tier, instance->head_dim + instance->value_dim);
  };
  const auto best = rank(std::ranges::min(candidates, {}, rank));
  std::erase_if(candidates, [&](const Instance* instance) { return rank(instance) != best; });
  if (candidates.size() == 1) return *candidates.front();
  std::vector<double> costs;
  for (const Instance* one : candidates) {
    costs.push_back(one->family->cost(*one, cache::Remainder(*one, problem).problem(), gpu));
  }
  return *candidates[std::ranges::min_element(costs) - costs.begin()];
}

void narrow_by_features(Candidates& candidates, const fmha_problem& p, const Gpu& gpu,
                        const std::string& where) {
  const uint32_t needed = features_needed(p, gpu.limited);
  for (const Feature& feature : kFeatureTable) {
    if ((needed & feature.bit) == 0) continue;
    narrow(
        candidates,
        [&](const Instance& instance) {
          return (cache::features_with_prelude(instance) & feature.bit) != 0;
        },
        "no instance for " + std::string(feature.refusal) + where);
  }
}

}  // namespace

const Instance& choose(Instances instances, const fmha_problem& problem, const char* name,
                       const Gpu& gpu) {
  Candidates candidates(instances.begin(), instances.end());
  std::string where = " on " + gpu.architecture;
  if (name != nullptr) {
    narrow(
        candidates, [&](const Instance& instance) { return std::strcmp(instance.name, name) == 0; },
        "no instance is called " + std::string(name));
    where = " called " + std::string(name);
  }
  narrow(
      candidates, [&](const Instance& instance) { return runs_on(instance, gpu.architecture); },
      why_no_code_for(gpu.architecture));
  narrow(
      candidates,
      [&](const Instance& instance) {
        return instance.family->direction == problem.direction && takes_types(instance, problem);
      },
      "no instance for this direction and -prec" + where);
  narrow_by_dim(candidates, "-d", problem.d, &Instance::head_dim, where);
  narrow_by_dim(candidates, "-d_v", problem.d_v, &Instance::value_dim, where);
  narrow_by_features(candidates, problem, gpu, where);

  int smallest_tile = kMaxLength;
  for (const Instance* instance : candidates)
    smallest_tile = std::min({smallest_tile, instance->rows, instance->keys});
  check_limits(problem, smallest_tile);
  narrow_by_family(candidates, problem, where);
  return best_of(std::move(candidates), problem, gpu);
}

}  // namespace fmha::kernels
