#include <algorithm>
#include <cmath>

#include "problem/cache.hpp"
#include "problem/precision.hpp"
#include "problem/prefix.hpp"

namespace fmha {
namespace {

// Counts of scores are differences of large triangles, which a double would round.
using Wide = __int128_t;

// The visible values of j - i, both ends included.
struct Diagonals {
  Wide first, last;
};

// The lengths that count of `copies` equal sequences.
struct Shape {
  Wide queries, keys;
  std::int64_t new_keys, shared_keys;
  double copies;
};

std::vector<Shape> shapes_of(const Problem& p) {
  const Prefix prefix(p);
  std::vector<Shape> shapes;
  const auto add = [&](std::int64_t queries, std::int64_t keys, std::int64_t copies) {
    const std::int64_t n = std::ssize(shapes);
    shapes.push_back(
        {queries, keys, new_keys_of(p, n), prefix.shared_keys(n), static_cast<double>(copies)});
  };
  for (const Sequence& one : p.seqlens_knew.empty() ? sequences_of(p) : every_sequence(p)) {
    add(one.queries, one.keys, 1);
  }
  if (shapes.empty()) add(p.s, p.s_k, p.b);
  return shapes;
}

Diagonals visible_diagonals(const Mask& mask, const Shape& shape) {
  const Wide shift = mask.alignment == Alignment::kBottomRight ? shape.keys - shape.queries : 0;
  return {mask.left < 0 ? -shape.queries : shift - mask.left,
          mask.right < 0 ? shape.keys : shift + mask.right};
}

// The sum of min(x, cap) for x from 1 to n.
Wide capped_triangle(Wide n, Wide cap) {
  if (n <= 0) return 0;
  const Wide rising = std::min(n, cap);
  return rising * (rising + 1) / 2 + (n - rising) * cap;
}

// Row i has clamp(i + diagonal + 1, 0, keys) keys with j - i <= diagonal.
Wide scores_up_to(const Shape& shape, Wide diagonal) {
  return capped_triangle(shape.queries + diagonal, shape.keys) -
         capped_triangle(diagonal, shape.keys);
}

double visible_scores(const Mask& mask, const Shape& shape) {
  const auto [first, last] = visible_diagonals(mask, shape);
  return static_cast<double>(scores_up_to(shape, last) - scores_up_to(shape, first - 1));
}

struct Range {
  Wide first, end;

  Wide size() const { return std::max<Wide>(end - first, 0); }
};

// The keys that some row sees, without those that are appended.
Range visible_old_keys(const Problem& p, const Shape& shape) {
  if (shape.queries == 0) return {0, 0};
  const auto [first, last] = visible_diagonals(p.mask, shape);
  return {std::max<Wide>(first, 0), std::min(shape.queries + last, shape.keys - shape.new_keys)};
}

// Of one head, over all sequences.
struct Totals {
  double queries = 0, scores = 0, visible_scores = 0;
  double most_visible_scores = 0;  // in one sequence
};

Totals totals_of(const Problem& p) {
  Totals totals;
  for (const Shape& shape : shapes_of(p)) {
    const double visible = visible_scores(p.mask, shape);
    totals.queries += shape.copies * static_cast<double>(shape.queries);
    totals.scores += shape.copies * static_cast<double>(shape.queries * shape.keys);
    totals.visible_scores += shape.copies * visible;
    totals.most_visible_scores = std::max(totals.most_visible_scores, visible);
  }
  return totals;
}

double real(std::int64_t size) { return static_cast<double>(size); }

constexpr double kWideBytes = 2;  // of gradients, a bias and RoPE's tables
constexpr double kIndexBytes = 4;
constexpr double kFloatBytes = 4;

// A matrix that batch entries share counts as what the entry that reads most of it reads.
double bias_bytes(const Problem& p, const Totals& totals) {
  if (p.bias == Bias::kNone) return 0;
  if (!is_elementwise(p.bias)) {
    return real(p.h) * (p.bias == Bias::kAlibiPerEntry ? real(p.b) : 1) * kFloatBytes;
  }
  const bool shared = !p.group_mode && p.bias != Bias::kMatrixPerEntry;
  const double read = (shared ? totals.most_visible_scores : totals.visible_scores) *
                      (p.bias == Bias::kMatrix ? 1 : real(p.h));
  const bool writes = p.dbias && p.direction == Direction::kBackward;
  return (read + (writes ? totals.scores * real(p.h) : 0)) * kWideBytes;
}

// How many numbers lie in one of the ranges at least.
double covered(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::first);
  Wide count = 0, end = 0;
  for (const Range& range : ranges) {
    count += Range{std::max(range.first, end), range.end}.size();
    if (range.size() > 0) end = std::max(end, range.end);
  }
  return static_cast<double>(count);
}

Range pages_of(Range keys, Wide page_rows) {
  if (keys.size() == 0) return {0, 0};
  return {keys.first / page_rows, (keys.end - 1) / page_rows + 1};
}

// Of one head, over all sequences: those that some row sees, each once wherever it lies.
double old_keys_read(const Problem& p) {
  double own = 0;
  std::vector<Range> shared;
  for (const Shape& shape : shapes_of(p)) {
    const auto [first, end] = visible_old_keys(p, shape);
    const Wide border = shape.shared_keys;
    own += shape.copies * static_cast<double>(Range{std::max(first, border), end}.size());
    shared.push_back({first, std::min(end, border)});
  }
  return own + covered(shared);
}

// The entries of the block table, of the index and of RoPE's tables that are needed.
double table_bytes(const Problem& p) {
  if (!uses_cache(p)) return 0;
  double indices = p.cache_batch_idx ? real(p.b) : 0;
  std::vector<Range> positions;
  for (const Shape& shape : shapes_of(p)) {
    const Range appended = {std::max<Wide>(shape.keys - shape.new_keys, 0), shape.keys};
    const Wide span = rotary_span(p, static_cast<std::int64_t>(shape.queries), shape.new_keys);
    positions.push_back({appended.first, appended.first + span});
    if (p.page_block_size == 0) continue;
    indices += shape.copies * covered({pages_of(visible_old_keys(p, shape), p.page_block_size),
                                       pages_of(appended, p.page_block_size)});
  }
  return indices * kIndexBytes + covered(positions) * real(p.rotary_dim) * kWideBytes;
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

double visible_scores(const Problem& problem) { return totals_of(problem).visible_scores; }

KeyCount count_keys(const Problem& problem) {
  KeyCount count;
  for (const Shape& shape : shapes_of(problem)) {
    if (shape.queries == 0) continue;
    const Range unseen = {shape.queries + visible_diagonals(problem.mask, shape).last, shape.keys};
    count.all += shape.copies * static_cast<double>(shape.keys);
    count.past_reach += shape.copies * static_cast<double>(unseen.size());
  }
  return count;
}

double flop_count(const Problem& problem) {
  const double d = real(problem.d);
  const double d_v = real(problem.d_v);
  const double products = problem.direction == Direction::kForward ? d + d_v : 3 * d + 2 * d_v;
  return 2 * products * visible_scores(problem) * real(problem.h);
}

double byte_count(const Problem& problem) {
  const Problem& p = problem;
  const Totals totals = totals_of(p);
  const bool backward = p.direction == Direction::kBackward;
  const double rows = real(p.h) * totals.queries;
  // An appended key is read from its own tensor, which has Q's type, and written to the cache.
  const double per_key = real(p.h_k) * real(p.d + p.d_v);
  const double appended = real(total_new_keys(p)) * per_key;
  const double like_q = rows * real(p.d) + appended;
  const double cached = old_keys_read(p) * per_key + appended;
  const double o = rows * real(p.d_v);
  const double forward = like_q * input_bytes(p.prec) + cached * input_bytes(key_precision(p)) +
                         o * output_bytes(p.prec);
  const double gradients = backward ? (like_q + cached) * kWideBytes + o * input_bytes(p.prec) : 0;
  const double lse = backward || p.lse ? rows * kFloatBytes : 0;
  return forward + gradients + lse + bias_bytes(p, totals) + table_bytes(p);
}

}  // namespace fmha
