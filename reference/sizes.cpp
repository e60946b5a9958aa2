#include "reference/sizes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "reference/envelope.hpp"

namespace fmha::reference {
namespace {

template <class... Sizes>
double product(Sizes... sizes) {
  return (static_cast<double>(sizes) * ...);
}

// Empty axes count as 1, so that no partial product of the sizes can overflow either.
template <class... Sizes>
bool addressable(Sizes... sizes) {
  return product(std::max<Index>(sizes, 1)...) <= 0x1p62;
}

}  // namespace

void check_sizes(const Attention& a) {
  const auto require = [&](bool holds, const char* rule) {
    if (holds) return;
    throw std::invalid_argument(
        fmt::format("reference: {} (b={} h={} h_k={} s={} s_k={} d={} d_v={} scale={})", rule, a.b,
                    a.h, a.h_k, a.s, a.s_k, a.d, a.d_v, a.scale));
  };
  require(std::min({a.b, a.h, a.h_k, a.s, a.s_k, a.d, a.d_v}) >= 0, "no size may be negative");
  require(a.h_k > 0 ? a.h % a.h_k == 0 : a.h == 0, "h_k must divide h");
  require(std::isfinite(a.scale), "the scale must be finite");
  const Index columns = std::max(a.d, a.d_v);
  require(addressable(a.b, a.h, a.s, columns) && addressable(a.b, a.h_k, a.s_k, columns),
          "a tensor may have at most 2^62 elements");
}

double common_host_bytes(const Attention& a, Passes passes) {
  constexpr double kExpected = sizeof(double) + sizeof(float);
  const double queries = product(a.b, a.h, a.s);
  const double keys = product(a.b, a.h_k, a.s_k);
  const double forward = queries * ((product(a.d_v) + 1) * kExpected + 2 * sizeof(double)) +
                         keys * (sizeof(KeyFacts) + 2 * sizeof(double));
  if (passes == Passes::kForward) return forward;
  return forward + queries * (product(a.d) * kExpected + sizeof(QueryFacts)) +
         keys * (product(a.d) + product(a.d_v)) * kExpected;
}

std::int64_t saturate(double bytes) {
  return bytes < 0x1p63 ? static_cast<std::int64_t>(bytes) : INT64_MAX;
}

}  // namespace fmha::reference
