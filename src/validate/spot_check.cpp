#include "validate/spot_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <future>
#include <stdexcept>
#include <vector>

#include "device/hash.hpp"
#include "validate/excerpt.hpp"

namespace fmha {
namespace {

using reference::Attention;
using reference::Expected;
using reference::Forward;
using reference::Sequence;

constexpr std::int64_t kSpotRows = 8;
constexpr double kValueTolerance = 0.01;  // in sigmas
constexpr double kSigmaTolerance = 0.1;   // relative

// Sigma has floors that follow the largest element of each input, and so are lower in an excerpt.
// They lie far below this share of a tensor's largest sigma.
constexpr double kSigmaResolution = 0x1p-16;

enum class Side { kQueries, kKeys };

// The first rows, the last rows and a drawn run, as near as dropout lets an excerpt come.
std::vector<Spot> choose_spots(const Attention& a, Side side, std::uint64_t seed) {
  const auto length = side == Side::kQueries ? &Sequence::queries : &Sequence::keys;
  const std::int64_t heads = side == Side::kQueries ? a.h : a.h_k;
  std::vector<std::int64_t> filled;
  for (std::int64_t n = 0; n < sequence_count(a); ++n) {
    if (sequence_at(a, n).*length > 0) filled.push_back(n);
  }
  if (filled.empty()) return {};
  const auto spot = [&](std::int64_t sequence, std::int64_t head, std::int64_t row) {
    const std::int64_t end = sequence_at(a, sequence).*length;
    std::int64_t first = std::max<std::int64_t>(0, std::min(row, end - kSpotRows));
    if (a.drop_256ths > 0) first = side == Side::kKeys ? 0 : first - first % kDropoutBlock;
    return Spot{sequence, head, first, std::min(kSpotRows, end - first)};
  };
  const auto draw = [&](int index, std::int64_t choices) {
    return static_cast<std::int64_t>(hash_at(seed, index) % choices);
  };
  const std::int64_t drawn = filled[draw(0, std::ssize(filled))];
  return {spot(filled.front(), 0, 0), spot(filled.back(), heads - 1, INT64_MAX),
          spot(drawn, draw(1, heads), draw(2, sequence_at(a, drawn).*length))};
}

// Where rows of a sequence lie in a tensor.
struct Place {
  std::int64_t batch, head, row;

  std::int64_t row_in(const Expected& x) const { return (batch * x.heads + head) * x.rows + row; }
};

Place place_of(const Attention& a, Side side, const Spot& spot) {
  const Sequence own = sequence_at(a, spot.sequence);
  return {own.batch, spot.head,
          (side == Side::kQueries ? own.first_query : own.first_key) + spot.first};
}

// A few keys cannot give the softmax of a row, so it comes from the whole's forward result.
Forward forward_of_group(const Attention& whole, const Forward& answer, const Attention& part,
                         const Spot& spot) {
  const Sequence own = sequence_at(whole, spot.sequence);
  Forward result = reference::forward(part);
  for (std::int64_t head = 0; head < part.h; ++head) {
    const std::int64_t from =
        Place{own.batch, spot.head * part.h + head, own.first_query}.row_in(answer.o);
    const auto copy = [&](const auto& source, auto& target, std::int64_t columns) {
      std::copy_n(source.get() + from * columns, own.queries * columns,
                  target.get() + head * part.s * columns);
    };
    copy(answer.o.value, result.o.value, part.d_v);
    copy(answer.o.sigma, result.o.sigma, part.d_v);
    copy(answer.lse.value, result.lse.value, 1);
    copy(answer.lse.sigma, result.lse.sigma, 1);
    copy(answer.value_energy, result.value_energy, 1);
    copy(answer.lse_rest, result.lse_rest, 1);
    copy(answer.key_share, result.key_share, 1);
    copy(answer.top_weight, result.top_weight, 1);
  }
  return result;
}

float largest_sigma(const Expected& x) {
  const std::int64_t count = x.batch * x.heads * x.rows * x.columns;
  float largest = 0;
#pragma omp parallel for reduction(max : largest)
  for (std::int64_t i = 0; i < count; ++i) {
    if (x.sigma[i] > largest && x.sigma[i] < HUGE_VALF) largest = x.sigma[i];
  }
  return largest;
}

// One tensor of the answer that is in doubt.
class Doubted {
 public:
  // The sigmas of dK and dV grow with the number of keys, which differs in an excerpt.
  Doubted(const char* name, const Expected& tensor, Side side)
      : name_(name),
        tensor_(tensor),
        sigma_slack_(side == Side::kKeys ? HUGE_VAL : kSigmaResolution * largest_sigma(tensor)) {}

  void compare(Place place, std::int64_t rows, std::int64_t columns, const Expected& eigen) const {
    for (std::int64_t row = 0; row < rows; ++row, ++place.row) {
      for (std::int64_t column = 0; column < columns; ++column) {
        const std::int64_t at = row * eigen.columns + column;
        compare_element(place, column, eigen.value[at], eigen.sigma[at]);
      }
    }
  }

 private:
  void compare_element(Place place, std::int64_t column, double want, double want_sigma) const {
    const std::int64_t at = place.row_in(tensor_) * tensor_.columns + column;
    const double value = tensor_.value[at];
    const double sigma = tensor_.sigma[at];
    const bool same_value = value == want || std::abs(value - want) <= kValueTolerance * want_sigma;
    const bool same_sigma =
        std::abs(sigma - want_sigma) < kSigmaTolerance * want_sigma + sigma_slack_;
    if (same_value && same_sigma) return;
    throw std::runtime_error(fmt::format(
        "the GPU reference has {}[b={} h={} row={} col={}] = {} with sigma {:.3g}, but Eigen has "
        "{} with sigma {:.3g}; use -v=1",
        name_, place.batch, place.head, place.row, column, value, sigma, want, want_sigma));
  }

  const char* name_;
  const Expected& tensor_;
  double sigma_slack_;
};

// An excerpt is too small to share among threads, so each has a thread of its own.
using Checks = std::vector<std::future<void>>;

void start(Checks& checks, std::launch policy, const std::vector<Spot>& spots,
           const std::function<void(const Spot&)>& check) {
  for (const Spot& spot : spots) checks.push_back(std::async(policy, check, spot));
}

}  // namespace

void spot_check(const Attention& attention, const Forward& forward, std::uint64_t seed) {
  const Doubted o("o", forward.o, Side::kQueries);
  const Doubted lse("lse", forward.lse, Side::kQueries);
  Checks checks;
  start(checks, std::launch::async, choose_spots(attention, Side::kQueries, seed),
        [&](const Spot& spot) {
          const Forward eigen = reference::forward(excerpt_of_queries(attention, spot));
          const Place place = place_of(attention, Side::kQueries, spot);
          o.compare(place, spot.rows, attention.d_v, eigen.o);
          lse.compare(place, spot.rows, 1, eigen.lse);
        });
  for (std::future<void>& check : checks) check.get();
}

void spot_check(const Attention& attention, const Forward& forward,
                const reference::Backward& backward, std::uint64_t seed) {
  const Doubted dq("dq", backward.dq, Side::kQueries);
  const Doubted dbias("dbias", backward.dbias, Side::kQueries);
  const Doubted dk("dk", backward.dk, Side::kKeys);
  const Doubted dv("dv", backward.dv, Side::kKeys);
  Checks checks;
  start(checks, std::launch::async, choose_spots(attention, Side::kQueries, seed),
        [&](const Spot& spot) {
          Attention part = excerpt_of_queries(attention, spot);
          part.quantisation.ds_range = backward.ds_range;
          const reference::Backward eigen = reference::backward(part, reference::forward(part));
          const Place place = place_of(attention, Side::kQueries, spot);
          dq.compare(place, spot.rows, attention.d, eigen.dq);
          if (!attention.wants_dbias) return;
          dbias.compare(place, spot.rows, sequence_at(attention, spot.sequence).keys, eigen.dbias);
        });
  // Each of these holds results for all its group's queries. They take turns where together they
  // would be larger than the whole answer.
  const std::vector<Spot> keys = choose_spots(attention, Side::kKeys, seed);
  const bool all_fit = std::ssize(keys) <= sequence_count(attention) * attention.h_k;
  start(checks, all_fit ? std::launch::async : std::launch::deferred, keys, [&](const Spot& spot) {
    Attention part = excerpt_of_keys(attention, spot);
    part.quantisation.ds_range = backward.ds_range;
    const reference::Backward eigen =
        reference::backward(part, forward_of_group(attention, forward, part, spot));
    const Place place = place_of(attention, Side::kKeys, spot);
    dk.compare(place, spot.rows, attention.d, eigen.dk);
    if (!attention.v_in_k) dv.compare(place, spot.rows, attention.d_v, eigen.dv);
  });
  for (std::future<void>& check : checks) check.get();
}

}  // namespace fmha
