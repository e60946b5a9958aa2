#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "problem/problem.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

// At most the dozen divisors of `h` that lie nearest to `h_k`.
std::vector<std::string> divisors_near(std::int64_t h, std::int64_t h_k) {
  constexpr std::size_t kMostShown = 12;
  std::set<std::int64_t> divisors;
  for (std::int64_t n = 1; n * n <= h; ++n) {
    if (h % n == 0) divisors.insert({n, h / n});
  }
  while (divisors.size() > kMostShown) {
    const std::int64_t low = *divisors.begin();
    const std::int64_t high = *divisors.rbegin();
    divisors.erase(h_k - low > high - h_k ? low : high);
  }
  std::vector<std::string> words;
  words.reserve(divisors.size());
  for (const std::int64_t divisor : divisors) words.push_back(std::to_string(divisor));
  return words;
}

}  // namespace

std::optional<std::string> why_invalid(const Problem& problem) {
  const Problem& p = problem;
  const struct {
    const char* flag;
    std::int64_t value, least;
  } sizes[] = {{"b", p.b, 1},     {"h", p.h, 1}, {"h_k", p.h_k, 1}, {"s", p.s, 0},
               {"s_k", p.s_k, 0}, {"d", p.d, 1}, {"d_v", p.d_v, 1}};
  for (const auto& [flag, value, least] : sizes) {
    if (value < least || value > kMaxSize) {
      return fmt::format("-{}={} is out of range; use {} to {}", flag, value, least, kMaxSize);
    }
  }
  if (p.h % p.h_k != 0) {
    return fmt::format("-h_k={} does not divide -h={}; use {}", p.h_k, p.h,
                       alternatives(divisors_near(p.h, p.h_k)));
  }

  // An empty tensor still has strides, so a length of 0 counts as 1.
  const auto rows = std::max<std::int64_t>({p.s, p.s_k, 1});
  const std::int64_t columns = std::max(p.d, p.d_v);
  const double elements = static_cast<double>(p.b * p.h) * static_cast<double>(rows * columns);
  if (elements >= 0x1p56) {
    return fmt::format(
        "-b={} -h={} -{}={} -{}={} overflow: a tensor needs {:.3g} bytes, more than any memory; "
        "use smaller sizes",
        p.b, p.h, p.s_k > p.s ? "s_k" : "s", std::max(p.s, p.s_k), p.d_v > p.d ? "d_v" : "d",
        columns, 2 * elements);
  }
  return std::nullopt;
}

}  // namespace fmha
