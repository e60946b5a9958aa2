#include <algorithm>
#include <cmath>

#include "problem/cache.hpp"
#include "problem/census.hpp"
#include "problem/latent.hpp"
#include "problem/precision.hpp"

namespace fmha {
namespace {

// The lengths that count of `copies` equal sequences.
struct Shape {
  std::int64_t queries, keys, new_keys;
  double copies;
};

std::vector<Shape> shapes_of(const Problem& p) {
  std::vector<Shape> shapes;
  for (const Sequence& one : p.seqlens_knew.empty() ? sequences_of(p) : every_sequence(p)) {
    shapes.push_back({one.queries, one.keys, new_keys_of(p, std::ssize(shapes)), 1});
  }
  if (shapes.empty()) shapes.push_back({p.s, p.s_k, p.s_knew, static_cast<double>(p.b)});
  return shapes;
}

// Of one head, over all sequences.
struct Totals {
  double queries = 0, scores = 0;
};

Totals totals_of(const Problem& p) {
  Totals totals;
  for (const Shape& shape : shapes_of(p)) {
    totals.queries += shape.copies * static_cast<double>(shape.queries);
    totals.scores += shape.copies * static_cast<double>(shape.queries * shape.keys);
  }
  return totals;
}

double real(std::int64_t size) { return static_cast<double>(size); }

constexpr double kWideBytes = 2;  // of gradients, a bias and RoPE's tables
constexpr double kIndexBytes = 4;
constexpr double kFloatBytes = 4;

// A matrix that batch entries share counts as what the entry that reads most of it reads.
double bias_bytes(const Problem& p, const Totals& totals, const ScoreCensus& census) {
  if (p.bias == Bias::kNone) return 0;
  if (!is_elementwise(p.bias)) {
    return real(p.h) * (p.bias == Bias::kAlibiPerEntry ? real(p.b) : 1) * kFloatBytes;
  }
  const bool shared = !p.group_mode && p.bias != Bias::kMatrixPerEntry;
  const double read =
      (shared ? census.most_scores : census.scores) / (p.bias == Bias::kMatrix ? real(p.h) : 1);
  const bool writes = p.dbias && p.direction == Direction::kBackward;
  return (read + (writes ? totals.scores * real(p.h) : 0)) * kWideBytes;
}

// The entries of the block table, of the index and of RoPE's tables that are needed.
double table_bytes(const Problem& p, const ScoreCensus& census) {
  if (!uses_cache(p)) return 0;
  std::vector<KeyRange> spans;
  for (const Shape& shape : shapes_of(p)) {
    const std::int64_t first = std::max<std::int64_t>(shape.keys - shape.new_keys, 0);
    spans.push_back({first, first + rotary_span(p, shape.queries, shape.new_keys)});
  }
  std::ranges::sort(spans, {}, &KeyRange::first);
  KeyRanges positions;
  for (const KeyRange& span : spans) extend(positions, span);
  const double indices = census.pages + (p.cache_batch_idx ? real(p.b) : 0);
  return indices * kIndexBytes + real(count_of(positions)) * real(p.rotary_dim) * kWideBytes;
}

}  // namespace

int drop_256ths(const Problem& problem) {
  if (problem.p_drop <= 0) return 0;
  return static_cast<int>(std::clamp(std::round(256 * problem.p_drop), 1.0, 255.0));
}

double keep_probability(const Problem& problem) { return (256 - drop_256ths(problem)) / 256.0; }

double softmax_scale(const Problem& problem) {
  return problem.scale != 0 ? problem.scale : 1 / std::sqrt(real(problem.d));
}

Problem within_limits(Problem problem) {
  const Mask& mask = problem.mask;
  problem.mask =
      mask.has_limit() ? Mask{mask.alignment, mask.left, mask.right, mask.sink_keys} : Mask{};
  problem.chunk = 0;
  problem.loaded_census.reset();
  return problem;
}

double visible_scores(const Problem& problem) {
  return census_of(problem).scores / real(std::max<std::int64_t>(problem.h, 1));
}

KeyCount count_keys(const Problem& problem) {
  KeyCount count;
  for (const Shape& shape : shapes_of(problem)) {
    if (shape.queries == 0) continue;
    const Reach reach = reach_of(problem.mask, {0, shape.queries - 1, shape.queries, shape.keys});
    const KeyRange unseen = {reach.last + 1, shape.keys};
    count.all += shape.copies * static_cast<double>(shape.keys);
    count.past_reach += shape.copies * static_cast<double>(unseen.size());
  }
  return count;
}

double flop_count(const Problem& problem) {
  const double d = real(problem.d);
  const double d_v = real(problem.d_v);
  const double products = problem.direction == Direction::kForward ? d + d_v : 3 * d + 2 * d_v;
  return 2 * products * census_of(problem).scores;
}

double byte_count(const Problem& problem) {
  const Problem& p = problem;
  const Totals totals = totals_of(p);
  const ScoreCensus census = census_of(p);
  const bool backward = p.direction == Direction::kBackward;
  const double rows = real(p.h) * totals.queries;
  // An appended key is read from its own tensor, which has Q's type, and written to the cache.
  const double columns = real(p.v_in_k ? p.d : p.d + p.d_v);
  const double appended = real(total_new_keys(p)) * real(p.h_k) * columns;
  const double like_q = rows * real(p.d) + appended;
  const double cached = census.old_keys * columns + appended;
  const double o = rows * real(p.d_v);
  const double keys =
      p.fp8_latent ? census.old_keys * LatentRow::kBytes : cached * input_bytes(key_precision(p));
  const double lists = real(p.h_k) * totals.queries * real(p.topk) * kIndexBytes;
  const double forward = like_q * input_bytes(p.prec) + keys + lists + o * output_bytes(p.prec);
  const double gradients = backward ? (like_q + cached) * kWideBytes + o * input_bytes(p.prec) : 0;
  const double lse = backward || p.lse ? rows * kFloatBytes : 0;
  const double sinks = p.init_sink ? real(p.h) * (writes_dsinks(p) ? 2 : 1) * kFloatBytes : 0;
  return forward + gradients + lse + sinks + bias_bytes(p, totals, census) + table_bytes(p, census);
}

}  // namespace fmha
