#include "simulate.hpp"

#include <algorithm>

namespace fmha::reference::testing {
namespace {

namespace simulated = selftest::simulated;
using simulated::Matrix;
using simulated::Range;

simulated::Setup setup_of(const Sample& x, const Kernel& kernel) {
  const simulated::Format* const fp8[] = {nullptr, &simulated::kE4m3, &simulated::kE5m2};
  const Quantisation& scales = x.quantisation;
  return {.wide = x.element == Element::kFp16 ? &simulated::kFp16 : &simulated::kBf16,
          .fp8 = fp8[static_cast<int>(x.narrow)],
          .fp8_output = x.narrow_output,
          .q = scales.q,
          .k = scales.k,
          .v = scales.v,
          .o = scales.o,
          .d_o = scales.d_o,
          .scale = x.scale * kernel.scale_factor,
          .soft_cap = x.soft_cap,
          .drop_256ths = x.drop_256ths,
          .design = kernel.design,
          .flaw = kernel.flaw};
}

enum class By { kQuery, kKey };

decltype(auto) element(const Part& part, By by, auto& grid, Index row, Index c) {
  return by == By::kQuery ? part.of_query(grid, row, c) : part.of_key(grid, row, c);
}

Matrix take(const Part& part, By by, const Grid& grid) {
  Matrix matrix(by == By::kQuery ? part.queries : part.keys, grid.columns);
  for (Index i = 0; i < matrix.rows; ++i) {
    for (Index c = 0; c < matrix.columns; ++c) {
      matrix.row(i)[c] = static_cast<float>(element(part, by, grid, i, c));
    }
  }
  return matrix;
}

void put(const Part& part, By by, const Matrix& matrix, Grid& grid) {
  for (Index i = 0; i < matrix.rows; ++i) {
    for (Index c = 0; c < matrix.columns; ++c) element(part, by, grid, i, c) = matrix.row(i)[c];
  }
}

simulated::Queries queries_of(const Part& part, const Kernel& kernel) {
  const auto visible = [&part](Index i) {
    Range keys = {0, part.keys};
    while (keys.size() > 0 && !part.sees(i, keys.end - 1)) --keys.end;
    while (keys.size() > 0 && !part.sees(i, keys.begin)) ++keys.begin;
    return keys;
  };
  const auto row_of = [&part](auto entry) {
    return [&part, entry](Index i, Range keys, float* row) {
      for (Index j = keys.begin; j < keys.end; ++j)
        row[j] = static_cast<float>((part.*entry)(i, j));
    };
  };
  simulated::Queries queries{.q = take(part, By::kQuery, part.x.q),
                             .d_o = take(part, By::kQuery, part.x.d_o),
                             .visible = visible,
                             .kept = row_of(&Part::keeps),
                             .slope = static_cast<float>(part.slope() * kernel.slope_factor),
                             .alibi_shift = part.alibi_shift,
                             .sees = [&part](Index i, Index j) { return part.sees(i, j); },
                             .sink = static_cast<float>(part.sink())};
  if (part.x.bias_owner != Owner::kNone) queries.bias = row_of(&Part::bias);
  if (kernel.drops_last_head && part.ends_group()) std::ranges::fill(queries.d_o.values, 0);
  return queries;
}

void simulate_group(std::span<const Part> parts, const Kernel& kernel, Outputs& out) {
  const Sample& x = parts[0].x;
  const simulated::Setup setup = setup_of(x, kernel);
  const simulated::Keys keys = {take(parts[0], By::kKey, x.k), take(parts[0], By::kKey, x.v)};
  const Outputs& source = kernel.given != nullptr ? *kernel.given : out;
  std::vector<simulated::Queries> group;
  std::vector<simulated::Forward> given;
  for (const Part& part : parts) {
    const auto [o, lse] = forward(setup, keys, group.emplace_back(queries_of(part, kernel)));
    put(part, By::kQuery, o, out[kO]);
    put(part, By::kQuery, lse, out[kLse]);
    given.push_back({take(part, By::kQuery, source[kO]), take(part, By::kQuery, source[kLse])});
  }
  const simulated::Backward gradients = backward(setup, keys, group, given);
  put(parts[0], By::kKey, gradients.dk, out[kDk]);
  put(parts[0], By::kKey, gradients.dv, out[kDv]);
  for (std::size_t head = 0; head < parts.size(); ++head) {
    put(parts[head], By::kQuery, gradients.dq[head], out[kDq]);
    put(parts[head], By::kQuery, gradients.dbias[head], out[kDbias]);
    if (x.has_sinks) out[kDsinks](parts[head].head, 0, 0) += gradients.dsinks[head];
  }
}

}  // namespace

Outputs simulate(const Sample& sample, const Kernel& kernel) {
  Outputs out = sample.zeros();
  const std::vector<Part> parts = sample.parts();
  for (std::size_t first = 0; first < parts.size(); first += sample.h / sample.h_k) {
    simulate_group(std::span(parts).subspan(first, sample.h / sample.h_k), kernel, out);
  }
  for (double& x : out[kDbias].values) x = round_to(sample.element, x * kernel.dbias_factor);
  fold_dv(sample, out);
  for (double& x : out[kDk].values) x = round_to(sample.element, x);
  return out;
}

}  // namespace fmha::reference::testing
