#include "variant/dropout.hpp"

#include "runtime/geometry.hpp"

namespace fmha::kernels {

Dropout Dropout::of(const fmha_problem& problem) {
  const bool drops = problem.drop_256ths != 0;
  const Lengths longest = drops ? longest_of(problem) : Lengths{};
  const auto groups = [](int64_t length) { return static_cast<uint32_t>((length + 15) / 16 * 4); };
  return {.thresholds = problem.drop_256ths * 0x01010101U,
          .rescale = 256.0F / static_cast<float>(256 - problem.drop_256ths),
          .seed = problem.drop_seed,
          .offset = problem.drop_offset,
          .state = nullptr,
          .query_groups = groups(longest.queries),
          .key_groups = groups(longest.keys),
          .heads = static_cast<int>(problem.h),
          .in_memory = drops && problem.drop_in_memory != 0 ? 1 : 0};
}

}  // namespace fmha::kernels
