#include "tensors/alibi.hpp"

#include <bit>
#include <cmath>

namespace fmha {

std::vector<float> alibi_slopes(std::int64_t heads) {
  const auto power = static_cast<double>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  std::vector<float> slopes(heads);
  double number = 1;
  for (float& slope : slopes) {
    const double steps = number <= power ? number : number - power - 0.5;
    slope = static_cast<float>(std::exp2(-8 * steps / power));
    ++number;
  }
  return slopes;
}

}  // namespace fmha
