#include "problem/visibility.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "device/hash.hpp"

namespace fmha {
namespace {

// Collects the ranges of one query, cut to those keys that its right limit and its chunk leave.
class Collector {
 public:
  Collector(KeyRange allowed, KeyRanges& seen) : allowed_(allowed), seen_(seen) {}

  KeyRange allowed() const { return allowed_; }
  void add(std::int64_t first, std::int64_t end) {
    extend(seen_, {std::max(first, allowed_.first), std::min(end, allowed_.end)});
  }

 private:
  KeyRange allowed_;
  KeyRanges& seen_;
};

void add_square(const Mask& mask, std::int64_t position, std::int64_t keys, Collector& seen) {
  const std::int64_t width = mask.size, height = (keys + width - 1) / width, side = mask.inner;
  const auto about = [&](std::int64_t centre, std::int64_t extent) {
    const std::int64_t first =
        std::max<std::int64_t>(std::min(centre - side / 2, extent - side), 0);
    return KeyRange{first, std::min(first + side, extent)};
  };
  const KeyRange columns = about(position % width, width), rows = about(position / width, height);
  if (columns.size() == width) return seen.add(rows.first * width, rows.end * width);
  for (std::int64_t row = rows.first; row < rows.end; ++row) {
    seen.add(row * width + columns.first, row * width + columns.end);
  }
}

void add_lineage(std::int64_t children, std::int64_t node, std::int64_t root, Collector& seen) {
  if (node > 0) add_lineage(children, (node - 1) / children, root, seen);
  seen.add(root + node, root + node + 1);
}

// A block's draw follows from its head and place alone, and so is the same in every sequence.
void add_blocks(const Problem& p, std::int64_t head, std::int64_t row, Collector& seen) {
  constexpr std::uint64_t kStream = 0x626C6F636B73;
  constexpr std::int64_t kDrawsPerHash = 4, kBatch = 256;
  const std::int64_t size = p.mask.size, end = (seen.allowed().end + size - 1) / size;
  const std::uint64_t key = hash_at(hash_at(hash_at(p.seed, kStream), head), row);
  const auto threshold = static_cast<std::uint64_t>(std::llround(p.mask.share * 0x1p16));
  std::array<std::int64_t, kBatch + 1> chosen{};
  for (std::int64_t first = seen.allowed().first / size / kDrawsPerHash * kDrawsPerHash;
       first < end; first += kBatch) {
    std::size_t count = 0;  // it grows without a branch, which the draws would defeat
    for (std::int64_t column = first; column < std::min(first + kBatch, end);) {
      std::uint64_t bits = hash_at(key, column / kDrawsPerHash);
      for (int n = 0; n < kDrawsPerHash; ++n, ++column, bits >>= 16) {
        chosen[count] = column;
        count += (bits & 0xFFFF) < (column == row ? 0x10000 : threshold) ? 1 : 0;
      }
    }
    for (std::size_t n = 0; n < count; ++n) seen.add(chosen[n] * size, (chosen[n] + 1) * size);
  }
}

}  // namespace

void extend(KeyRanges& ranges, KeyRange range) {
  if (range.size() == 0) return;
  if (ranges.empty() || ranges.back().end < range.first) return ranges.push_back(range);
  ranges.back().end = std::max(ranges.back().end, range.end);
}

std::int64_t count_of(const KeyRanges& ranges) {
  std::int64_t count = 0;
  for (const KeyRange& range : ranges) count += range.end - range.first;
  return count;
}

KeyRanges united(const KeyRanges& one, const KeyRanges& other) {
  KeyRanges all;
  for (auto a = one.begin(), b = other.begin(); a != one.end() || b != other.end();) {
    extend(all, b == other.end() || (a != one.end() && a->first < b->first) ? *a++ : *b++);
  }
  return all;
}

KeyRanges intersected(const KeyRanges& one, const KeyRanges& other) {
  KeyRanges both;
  for (auto a = one.begin(), b = other.begin(); a != one.end() && b != other.end();) {
    extend(both, {std::max(a->first, b->first), std::min(a->end, b->end)});
    ++(a->end < b->end ? a : b);
  }
  return both;
}

void find_visible_keys(const Problem& problem, const Place& query, KeyRanges& seen) {
  const Mask& mask = problem.mask;
  const std::int64_t position = position_of(problem, query), keys = query.keys;
  seen.clear();
  KeyRange allowed = {0, mask.right < 0 ? keys : std::min(keys, position + mask.right + 1)};
  if (const std::int64_t chunk = problem.chunk; chunk > 0) {
    if (position < 0) return;
    allowed.first = position / chunk * chunk;
    allowed.end = std::min(allowed.end, allowed.first + chunk);
  }
  Collector collector(allowed, seen);
  if (mask.pattern == Pattern::kPrefix) return collector.add(0, std::max(mask.size, position + 1));
  if (!has_own_pattern(mask)) {
    collector.add(0, mask.sink_keys);
    return collector.add(mask.left < 0 ? 0 : position - mask.left, keys);
  }
  if (position < 0) return;
  if (mask.pattern == Pattern::kNear) return add_square(mask, position, keys, collector);
  if (mask.pattern == Pattern::kBlocks) {
    return add_blocks(problem, query.head % problem.h, position / mask.size, collector);
  }
  if (mask.pattern == Pattern::kAnswers) {
    collector.add(0, mask.size);
    return collector.add(position - std::max<std::int64_t>(position - mask.size, 0) % mask.inner,
                         keys);
  }
  if (mask.size == 1) return collector.add(0, keys);  // a chain
  collector.add(0, keys - query.queries);
  add_lineage(mask.size, query.index, keys - query.queries, collector);
}

std::int64_t queries_alike(const Problem& problem, const Place& query) {
  const std::int64_t position = position_of(problem, query);
  if (problem.mask.pattern != Pattern::kBlocks) return 1;
  const auto rest_of = [&](std::int64_t size) {
    return size > 0 ? size - position % size : kMaxSize;
  };
  return std::min(
      query.queries - query.index,
      position < 0 ? -position : std::min(rest_of(problem.mask.size), rest_of(problem.chunk)));
}

std::int64_t pattern_extent(const Problem& p) {
  if (p.mask.pattern == Pattern::kTree) {
    return p.seqlens_q.empty() ? p.s : std::ranges::max(p.seqlens_q);
  }
  const std::int64_t keys = p.seqlens_k.empty() ? p.s_k : std::ranges::max(p.seqlens_k);
  return (keys + p.mask.size - 1) / p.mask.size;
}

}  // namespace fmha
