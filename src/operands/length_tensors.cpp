#include "operands/length_tensors.hpp"

#include <cstring>
#include <numeric>

#include "problem/cache.hpp"

namespace fmha {

namespace {

std::vector<std::int32_t> new_key_numbers(const Problem& p, Role role) {
  std::vector<std::int32_t> numbers(p.seqlens_knew.begin(), p.seqlens_knew.end());
  if (role == Role::kSeqlensNew) return numbers;
  numbers.push_back(0);
  std::exclusive_scan(numbers.begin(), numbers.end(), numbers.begin(), 0);
  return numbers;
}

std::vector<std::int32_t> length_numbers(const Problem& problem, Role role) {
  if (is_one_of(role, {Role::kCuSeqlensNew, Role::kSeqlensNew}))
    return new_key_numbers(problem, role);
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
  return numbers;
}

}  // namespace

Tensor length_tensor(const Problem& problem, Role role) {
  Tensor tensor(shape_of(problem, role));
  std::memcpy(tensor.data(), length_numbers(problem, role).data(), tensor.shape().bytes());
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
  if (p.s_knew == 0 && p.shared_prefix == 0) halve(p.seqlens_k);
  if (p.b == 1 && halved) return problem;
  p.seqlens_q.back() = 0;
  if (!p.seqlens_knew.empty()) p.seqlens_knew.back() = 0;
  if (p.b > 1 || p.shared_prefix == 0) p.seqlens_k.back() = 0;
  return problem;
}

}  // namespace fmha
