#include "backends/cpu/dropout.hpp"

namespace fmha::cpu {
namespace {

constexpr std::int64_t kSpan = 16;  // this many queries, or keys, make four groups of four

constexpr std::uint32_t low(std::uint64_t x) { return static_cast<std::uint32_t>(x); }
constexpr std::uint32_t high(std::uint64_t x) { return low(x >> 32); }

std::int64_t groups_in(std::int64_t length) { return 4 * tile_count(length, kSpan); }

Range groups_over(Range range) { return {range.begin / kSpan * 4, groups_in(range.end)}; }

// Calls visit(slot, place in the range) for the members of a group that lie in the range.
template <class Visit>
void for_each_member(std::int64_t group, Range range, Visit visit) {
  constexpr std::array<std::int64_t, 4> kSteps = {0, 1, 8, 9};
  const std::int64_t first = group / 4 * kSpan + group % 4 * 2 - range.begin;
  for (int slot = 0; slot < 4; ++slot) {
    const std::int64_t place = first + kSteps[slot];
    if (place >= 0 && place < range.size()) visit(slot, place);
  }
}

}  // namespace

std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter, std::uint64_t key) {
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xd2511f53} * counter[0];
    const std::uint64_t second = std::uint64_t{0xcd9e8d57} * counter[2];
    counter = {high(second) ^ counter[1] ^ (low(key) + round * 0x9e3779b9), low(second),
               high(first) ^ counter[3] ^ (high(key) + round * 0xbb67ae85), low(first)};
  }
  return counter;
}

DropoutMask::DropoutMask(const Pass& pass)
    : pass_(pass),
      seed_(pass.problem.drop_seed),
      offset_(pass.problem.drop_offset),
      kept_(pass.drops ? kStreamed : 0, kResident) {
  if (pass.drops && pass.problem.drop_in_memory != 0) {
    seed_ = pass.buffers.drop_state[0];
    offset_ = pass.buffers.drop_state[1];
  }
}

void DropoutMask::draw(const Block& block) {
  const View kept = pass_.by_query(kept_);
  const std::uint32_t bound = 256 - pass_.problem.drop_256ths;
  const std::uint64_t matrix = block.sequence.index * pass_.problem.h + block.head;
  const std::uint64_t first_row = matrix * groups_in(pass_.sequences.query_bound());
  const std::uint64_t row_length = groups_in(pass_.sequences.key_bound());
  const Range rows = groups_over(block.queries);
  const Range columns = groups_over(block.keys);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    for (std::int64_t column = columns.begin; column < columns.end; ++column) {
      const std::uint64_t position = (first_row + row) * row_length + column;
      const auto words =
          philox({low(position), high(position), low(offset_), high(offset_)}, seed_);
      for_each_member(row, block.queries, [&](int word, std::int64_t i) {
        for_each_member(column, block.keys, [&](int byte, std::int64_t j) {
          kept(i, j) = static_cast<float>((words[word] >> 8 * byte & 255) < bound);
        });
      });
    }
  }
}

}  // namespace fmha::cpu
