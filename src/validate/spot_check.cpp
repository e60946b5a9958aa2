#include "validate/spot_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "device/hash.hpp"

namespace fmha {
namespace {

using reference::Attention;
using reference::Expected;
using reference::Forward;
using reference::Input;

constexpr std::int64_t kSpotRows = 8;
constexpr double kValueTolerance = 0.01;  // in sigmas
constexpr double kSigmaTolerance = 0.1;   // relative

// A run of rows in one head, which is counted through the batch.
struct Spot {
  std::int64_t head, first, rows;
};

std::vector<Spot> choose_spots(const Expected& tensor, std::uint64_t seed) {
  const std::int64_t heads = tensor.batch * tensor.heads;
  const std::int64_t rows = std::min(kSpotRows, tensor.rows);
  if (heads * rows == 0) return {};
  const auto draw = [&](int index, std::int64_t choices) {
    return static_cast<std::int64_t>(hash_at(seed, index) % choices);
  };
  return {{0, 0, rows},
          {heads - 1, tensor.rows - rows, rows},
          {draw(0, heads), draw(1, tensor.rows - rows + 1), rows}};
}

void advance(Input& input, std::int64_t heads, std::int64_t head, std::int64_t row) {
  if (input.data == nullptr) return;
  input.data +=
      head / heads * input.batch_stride + head % heads * input.head_stride + row * input.row_stride;
}

// The problem that begins at this query head, query and key.
Attention starting_at(Attention a, std::int64_t head, std::int64_t query, std::int64_t key) {
  const std::int64_t kv_head = head / (a.h / a.h_k);
  advance(a.q, a.h, head, query);
  advance(a.d_o, a.h, head, query);
  advance(a.k, a.h_k, kv_head, key);
  advance(a.v, a.h_k, kv_head, key);
  a.shift += query - key;
  a.b = a.h_k = 1;
  return a;
}

Attention of_queries(const Attention& whole, const Spot& spot) {
  Attention part = starting_at(whole, spot.head, spot.first, 0);
  part.h = 1;
  part.s = spot.rows;
  return part;
}

Attention of_keys(const Attention& whole, const Spot& spot) {
  const std::int64_t group = whole.h / whole.h_k;
  Attention part = starting_at(whole, spot.head * group, 0, spot.first);
  part.h = group;
  part.s_k = spot.rows;
  return part;
}

template <class T>
std::unique_ptr<T[]> copy_part(const std::unique_ptr<T[]>& all, std::int64_t index,
                               std::int64_t size) {
  auto part = std::make_unique_for_overwrite<T[]>(size);
  std::copy_n(all.get() + index * size, size, part.get());
  return part;
}

// A few keys cannot give the softmax of a row, so it comes from the forward result.
Forward of_group(const Forward& whole, std::int64_t kv_head, std::int64_t group) {
  const auto copy = [&](const Expected& from, Expected& to) {
    to.batch = 1;
    to.heads = group;
    to.rows = from.rows;
    to.columns = from.columns;
    to.value = copy_part(from.value, kv_head, group * from.rows * from.columns);
    to.sigma = copy_part(from.sigma, kv_head, group * from.rows * from.columns);
  };
  Forward part;
  copy(whole.o, part.o);
  copy(whole.lse, part.lse);
  part.value_energy = copy_part(whole.value_energy, kv_head, group * whole.o.rows);
  return part;
}

enum class Compare { kValues, kValuesAndSigmas };

void compare(const char* name, const Expected& whole, const Spot& spot, const Expected& eigen,
             Compare what) {
  const std::int64_t start = (spot.head * whole.rows + spot.first) * whole.columns;
  for (std::int64_t i = 0; i < spot.rows * whole.columns; ++i) {
    const double value = whole.value[start + i];
    const double sigma = whole.sigma[start + i];
    const bool same_value = value == eigen.value[i] ||
                            std::abs(value - eigen.value[i]) <= kValueTolerance * eigen.sigma[i];
    const bool same_sigma = std::abs(sigma / eigen.sigma[i] - 1) <= kSigmaTolerance;
    if (same_value && (same_sigma || what == Compare::kValues)) continue;
    throw std::runtime_error(fmt::format(
        "the GPU reference has {}[b={} h={} row={} col={}] = {} with sigma {:.3g}, but Eigen has "
        "{} "
        "with sigma {:.3g}; use -v=1",
        name, spot.head / whole.heads, spot.head % whole.heads, spot.first + i / whole.columns,
        i % whole.columns, value, sigma, eigen.value[i], eigen.sigma[i]));
  }
}

}  // namespace

void spot_check(const Attention& attention, const Forward& forward, std::uint64_t seed) {
  for (const Spot& spot : choose_spots(forward.o, seed)) {
    const Forward eigen = reference::forward(of_queries(attention, spot));
    compare("o", forward.o, spot, eigen.o, Compare::kValuesAndSigmas);
    compare("lse", forward.lse, spot, eigen.lse, Compare::kValuesAndSigmas);
  }
}

void spot_check(const Attention& attention, const Forward& forward,
                const reference::Backward& backward, std::uint64_t seed) {
  for (const Spot& spot : choose_spots(backward.dq, seed)) {
    const Attention part = of_queries(attention, spot);
    const reference::Backward eigen = reference::backward(part, reference::forward(part));
    compare("dq", backward.dq, spot, eigen.dq, Compare::kValuesAndSigmas);
  }
  for (const Spot& spot : choose_spots(backward.dk, seed)) {
    const Attention part = of_keys(attention, spot);
    const reference::Backward eigen =
        reference::backward(part, of_group(forward, spot.head, part.h));
    // The sigma of dK grows with the number of keys, which differs here.
    compare("dk", backward.dk, spot, eigen.dk, Compare::kValues);
    compare("dv", backward.dv, spot, eigen.dv, Compare::kValues);
  }
}

}  // namespace fmha
