// A shard on each of several devices at once.
#pragma once

#include <functional>
#include <vector>

#include "isolate/supervisor.hpp"
#include "shard/split.hpp"

namespace fmha::shard {

struct Work {
  const std::vector<Problem>& sweep;
  Positions positions;
  std::function<isolate::Backends(std::size_t position)> backends_for;
  RunOptions options;
  std::function<void(std::size_t gpu, std::size_t position, std::vector<Result>)> deliver;
};

// Splits the work among the supervisors, one for each GPU. No two of its callbacks run at once. One
// that throws leaves the others to finish, unless it was `deliver` that threw; the exception then
// goes to the caller.
void run_on_each(const std::vector<isolate::Supervisor*>& supervisors, const Work& work);

}  // namespace fmha::shard
