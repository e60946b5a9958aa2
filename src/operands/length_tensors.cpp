#include "operands/length_tensors.hpp"

#include <cstring>

#include "problem/cache.hpp"

namespace fmha {

Tensor length_tensor(const Problem& problem, Role role) {
  const bool of_keys = is_one_of(role, {Role::kCuSeqlensK, Role::kSeqlensK});
  const bool of_starts = is_one_of(role, {Role::kCuSeqlensQ, Role::kCuSeqlensK});
  std::vector<std::int32_t> numbers;
  for (const Sequence& one : every_sequence(problem)) {
    const std::int64_t start = of_keys ? one.first_key : one.first_query;
    const std::int64_t length = of_keys ? one.keys : one.queries;
    numbers.push_back(static_cast<std::int32_t>(of_starts ? start : length));
  }
  if (of_starts) {
    const Extents extents = extents_of(problem);
    numbers.push_back(static_cast<std::int32_t>(of_keys ? extents.s_k : extents.s));
  }
  Tensor tensor(shape_of(problem, role));
  std::memcpy(tensor.data(), numbers.data(), tensor.shape().bytes());
  return tensor;
}

Problem with_other_lengths(Problem problem) {
  Problem& p = problem;
  p.seqlens_q.resize(p.b, p.s);
  p.seqlens_k.resize(p.b, p.s_k);
  bool halved = false;
  const auto halve = [&](std::vector<std::int64_t>& lengths) {
    for (std::int64_t& length : lengths) {
      halved = halved || length > 1;
      length -= length / 2;
    }
  };
  halve(p.seqlens_q);
  if (p.s_knew == 0) halve(p.seqlens_k);
  if (p.b > 1 || !halved) p.seqlens_q.back() = p.seqlens_k.back() = 0;
  return problem;
}

}  // namespace fmha
