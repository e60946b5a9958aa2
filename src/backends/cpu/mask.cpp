#include "backends/cpu/mask.hpp"

#include <fmt/core.h>

#include <span>
#include <stdexcept>

#include "backends/cpu/simd.hpp"
#include "variant/mask.hpp"

namespace fmha::cpu {
namespace {

// Whether `x` is among the `side` cells about `centre`, on an axis of `extent`.
bool is_near(std::int64_t x, std::int64_t centre, std::int64_t side, std::int64_t extent) {
  const std::int64_t first = std::max<std::int64_t>(std::min(centre - side / 2, extent - side), 0);
  return x >= first && x - first < side;
}

bool pattern_allows(const Pass& pass, const Sequence& sequence, std::int64_t head, std::int64_t i,
                    std::int64_t j) {
  const fmha_problem& problem = pass.problem;
  const auto entry = [&](std::int64_t batch, std::int64_t row, std::int64_t column) {
    const fmha_strides& strides = problem.mask;
    return row < problem.mask_rows && column < problem.mask_columns &&
           pass.buffers.mask[batch * strides.batch + head * strides.head + row * strides.row +
                             column] != 0;
  };
  const auto [a, b] = problem.pattern_sizes;
  const std::int64_t p = i + sequence.shift;
  switch (problem.pattern) {
    case FMHA_NO_PATTERN:
      break;
    case FMHA_PREFIX:
      return j < a || j <= p;
    case FMHA_ANSWERS:
      return j < a || (p >= a && (j - a) / b == (p - a) / b);
    case FMHA_NEIGHBOURS:
      return p >= 0 && is_near(j / a, p / a, b, (sequence.keys - 1) / a + 1) &&
             is_near(j % a, p % a, b, a);
    case FMHA_TREE:
      return j < sequence.shift || entry(sequence.index, i, j - sequence.shift);
    case FMHA_BLOCK_MASK:
      return p >= 0 && entry(sequence.index, p / a, j / a);
    case FMHA_ELEMENT_MASK:
      return entry(sequence.batch, sequence.first_query + i, j);
  }
  return true;
}

std::span<const std::int32_t> list_of(const Pass& pass, const Block& block, std::int64_t query) {
  const fmha_strides& strides = pass.problem.indices;
  return {pass.buffers.indices + block.sequence.batch * strides.batch +
              block.head / pass.group * strides.head +
              (block.sequence.first_query + query) * strides.row,
          static_cast<std::size_t>(pass.problem.topk)};
}

}  // namespace

void check_mask(const fmha_problem& p) {
  if (p.sink_keys < 0 || p.chunk < 0) {
    throw std::invalid_argument(
        fmt::format("sink_keys={} chunk={}: neither may be negative", p.sink_keys, p.chunk));
  }
  const auto pattern = static_cast<std::uint32_t>(p.pattern);
  if (pattern > FMHA_ELEMENT_MASK) {
    throw std::invalid_argument(fmt::format("pattern={} is no fmha_pattern", pattern));
  }
  constexpr int kSizesUsed[] = {0, 1, 2, 2, 0, 1, 0};  // by fmha_pattern
  for (int n = 0; n < kSizesUsed[pattern]; ++n) {
    const int least = n == 0 && (p.pattern == FMHA_PREFIX || p.pattern == FMHA_ANSWERS) ? 0 : 1;
    if (p.pattern_sizes[n] >= least) continue;
    throw std::invalid_argument(
        fmt::format("pattern_sizes[{}]={} must be at least {}", n, p.pattern_sizes[n], least));
  }
  if (p.pattern == FMHA_NEIGHBOURS && p.pattern_sizes[1] % 2 == 0) {
    throw std::invalid_argument(
        fmt::format("pattern_sizes[1]={} must be odd, to have a centre", p.pattern_sizes[1]));
  }
  if (p.write_dsinks != 0 && p.has_sinks == 0) {
    throw std::invalid_argument("write_dsinks needs has_sinks");
  }
}

bool sees(const Pass& pass, const Sequence& sequence, std::int64_t head, std::int64_t query,
          std::int64_t key) {
  const fmha_problem& problem = pass.problem;
  const std::int64_t p = query + sequence.shift;
  if (key >= problem.sink_keys && problem.mask_left >= 0 && p - key > problem.mask_left) {
    return false;
  }
  if (problem.chunk > 0 && (p < 0 || key / problem.chunk != p / problem.chunk)) return false;
  return pattern_allows(pass, sequence, head, query, key);
}

bool BlockMask::look(const Block& block) {
  const fmha_problem& problem = pass_.problem;
  if (!kernels::has_pattern(problem) && problem.topk == 0) return true;
  const Sequence& sequence = block.sequence;
  const Range keys = block.keys;
  seen_.assign(block.queries.size() * keys.size(), 0);
  for (std::int64_t i = block.queries.begin; i < block.queries.end; ++i) {
    const Range band = sequence.band.keys_seen_by({i, i + 1});
    const Range near = {std::max(band.begin, keys.begin), std::min(band.end, keys.end)};
    const auto look_at = [&](std::int64_t j) {
      seen_[(i - block.queries.begin) * keys.size() + j - keys.begin] =
          sees(pass_, sequence, block.head, i, j) ? 1 : 0;
    };
    if (problem.topk == 0) {
      for (std::int64_t j = near.begin; j < near.end; ++j) look_at(j);
      continue;
    }
    for (const std::int64_t j : list_of(pass_, block, i)) {
      if (j >= near.begin && j < near.end) look_at(j);
    }
  }
  return std::ranges::find(seen_, 1) != seen_.end();
}

void BlockMask::hide(const Block& block, Tile& scores) const {
  const auto& [sequence, head, queries, keys] = block;
  if (pass_.problem.direction == FMHA_FORWARD) {
    for (std::int64_t j = keys.begin; j < keys.end; ++j) {
      scores.hide_outside(j - keys.begin, queries, sequence.band.queries_seeing({j, j + 1}));
    }
  } else {
    for (std::int64_t i = queries.begin; i < queries.end; ++i) {
      scores.hide_outside(i - queries.begin, keys, sequence.band.keys_seen_by({i, i + 1}));
    }
  }
  const View by_query = pass_.by_query(scores);
  for (std::int64_t i = 0; !seen_.empty() && i < queries.size(); ++i) {
    for (std::int64_t j = 0; j < keys.size(); ++j) {
      if (seen_[i * keys.size() + j] == 0) by_query(i, j) = -kInfinity;
    }
  }
}

}  // namespace fmha::cpu
