#include "backends/cpu/scorer.hpp"

#include <cfloat>
#include <cstdlib>

#include "backends/cpu/simd.hpp"

namespace fmha::cpu {

Scorer::Scorer(const Pass& pass)
    : pass_(pass),
      bias_(pass.rescores ? kStreamed : 0, kResident),
      cap_slope_(pass.caps ? kStreamed : 0, kResident) {}

void Scorer::score(const Block& block, Tile& products) {
  if (!pass_.rescores) return;
  const fmha_problem& problem = pass_.problem;
  if (problem.bias_kind == FMHA_ELEMENTWISE_BIAS) read_bias(block);
  if (problem.bias_kind == FMHA_ALIBI) compute_alibi(block);

  const bool forward = problem.direction == FMHA_FORWARD;
  const std::int64_t rows = (forward ? block.keys : block.queries).size();
  const std::int64_t lanes = (forward ? block.queries : block.keys).size();
  const float scale = positive_and_finite(pass_.product_scale);
  const float cap = positive_and_finite(problem.soft_cap);
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t lane = 0; lane < lanes; lane += kLanes) {
      Floats x = load(products.row(i) + lane) * scale;
      x = at_most(at_least(x, splat(-FLT_MAX)), splat(FLT_MAX));
      if (pass_.caps) {
        const Capped capped = soft_cap(x, cap);
        x = capped.value;
        store(capped.slope, cap_slope_.row(i) + lane);
      }
      store(x + load(bias_.row(i) + lane), products.row(i) + lane);
    }
  }
}

void Scorer::read_bias(const Block& block) {
  const fmha_problem& problem = pass_.problem;
  const Source bias = {pass_.buffers.bias, {pass_.wide_type, problem.bias, problem.bias_columns}};
  bias.read(block.query_head(), block.queries, block.keys, pass_.by_query(bias_));
}

void Scorer::compute_alibi(const Block& block) {
  const Sequence& sequence = block.sequence;
  const float slope =
      pass_.buffers.alibi_slopes[sequence.index * pass_.problem.alibi_stride + block.head];
  const std::int64_t corner = block.queries.begin + sequence.alibi_shift - block.keys.begin;
  const View bias = pass_.by_query(bias_);
  for (std::int64_t i = 0; i < block.queries.size(); ++i) {
    for (std::int64_t j = 0; j < block.keys.size(); ++j) {
      bias(i, j) = -slope * static_cast<float>(std::abs(corner + i - j));
    }
  }
}

}  // namespace fmha::cpu
