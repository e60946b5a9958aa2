// The reference's answer as grids, and how far two grids differ.
#include <algorithm>
#include <cmath>
#include <utility>

#include "sample.hpp"

namespace fmha::reference::testing {
namespace {

template <class T>
Grid to_grid(const Expected& like, const T* values) {
  Grid grid(like.batch * like.heads, like.rows, like.columns);
  std::copy_n(values, grid.values.size(), grid.values.begin());
  return grid;
}

}  // namespace

Answer collect(const Forward& forward, const Backward& backward) {
  const std::array tensors = {&forward.o,   &forward.lse,    &backward.dq,    &backward.dk,
                              &backward.dv, &backward.dbias, &backward.dsinks};
  Answer answer;
  answer.ds_range = backward.ds_range;
  for (const Which which : kAll) {
    answer.value[which] = to_grid(*tensors[which], tensors[which]->value.get());
    answer.sigma[which] = to_grid(*tensors[which], tensors[which]->sigma.get());
    answer.shrinkage[which] = tensors[which]->shrinkage;
    answer.growth[which] = tensors[which]->growth;
  }
  return answer;
}

void fold_dv(const Shape& shape, Outputs& outputs) {
  if (!shape.v_in_k) return;
  const Grid dv = std::exchange(outputs[kDv], {});
  for (Index n = 0; n < std::ssize(dv.values); ++n) {
    outputs[kDk](0, n / dv.columns, n % dv.columns) += dv.values[n];
  }
}

Answer solve(const Sample& sample) {
  const Encoded encoded(sample);
  const Forward result = forward(encoded.attention);
  return collect(result, backward(encoded.attention, result));
}

double distance(const Grid& got, const Grid& want) {
  if (got.values.size() != want.values.size()) return HUGE_VAL;
  double largest = 1;
  double difference = 0;
  for (std::size_t n = 0; n < want.values.size(); ++n) {
    if (std::isfinite(want.values[n])) largest = std::max(largest, std::abs(want.values[n]));
    if (got.values[n] == want.values[n]) continue;
    const double error = std::abs(got.values[n] - want.values[n]);
    difference = std::isnan(error) ? HUGE_VAL : std::max(difference, error);
  }
  return difference / largest;
}

Ratios ratios(const Grid& got, const Grid& want) {
  Ratios result;
  for (std::size_t n = 0; n < want.values.size(); ++n) {
    if (got.values.at(n) == want.values[n]) continue;
    const double ratio = got.values.at(n) / want.values[n];
    if (std::isnan(ratio)) return {0, HUGE_VAL};
    result = {std::min(result.least, ratio), std::max(result.greatest, ratio)};
  }
  return result;
}

}  // namespace fmha::reference::testing
