#include "reference/rotary.hpp"

#include <complex>

namespace fmha::reference {

void rotate(std::span<double> row, Angles angles, Pairs pairs) {
  const std::size_t count = angles.cos.size();
  for (std::size_t pair = 0; pair < count; ++pair) {
    double& x = row[pairs == Pairs::kNeighbours ? 2 * pair : pair];
    double& y = row[pairs == Pairs::kNeighbours ? 2 * pair + 1 : pair + count];
    const auto turned =
        std::complex(x, y) * std::complex<double>(angles.cos[pair], angles.sin[pair]);
    x = turned.real();
    y = turned.imag();
  }
}

}  // namespace fmha::reference
