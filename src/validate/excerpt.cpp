#include "validate/excerpt.hpp"

#include <algorithm>

namespace fmha {
namespace {

using reference::Attention;
using reference::Input;

std::int64_t offset_of(const Input& input, std::int64_t batch, std::int64_t head,
                       std::int64_t row) {
  return batch * input.batch_stride + head * input.head_stride + row * input.row_stride;
}

// Batch entry 0 then starts at that row, and entry 1 at `other_row` of `other_batch`.
struct Move {
  std::int64_t head, batch, row, other_batch, other_row;

  void apply(Input& input) const {
    if (input.data == nullptr) return;
    const std::int64_t offset = offset_of(input, batch, head, row);
    input.data += offset;
    input.batch_stride = offset_of(input, other_batch, head, other_row) - offset;
  }
};

reference::Sequence longest(const Attention& a, std::int64_t reference::Sequence::*length) {
  return a.sequences.empty() ? sequence_at(a, 0) : std::ranges::max(a.sequences, {}, length);
}

struct Cut {
  std::int64_t sequence;
  std::int64_t head, heads;  // of the queries, all of one KV head
  std::int64_t query, queries, key, keys;
};

Attention excerpt(const Attention& whole, const Cut& cut) {
  const reference::Sequence own = sequence_at(whole, cut.sequence);
  const reference::Sequence most_queries = longest(whole, &reference::Sequence::queries);
  const reference::Sequence most_keys = longest(whole, &reference::Sequence::keys);
  Attention part = whole;
  part.sequences.clear();
  part.b = part.h_k = 1;
  part.h = cut.heads;
  part.s = cut.queries;
  part.s_k = cut.keys;
  part.shift = own.shift + cut.query - cut.key;
  part.alibi_shift = own.alibi_shift + cut.query - cut.key;

  const Move queries{cut.head, own.batch, own.first_query + cut.query, most_queries.batch,
                     most_queries.first_query};
  const Move keys{cut.head / (whole.h / whole.h_k), own.batch, own.first_key + cut.key,
                  most_keys.batch, most_keys.first_key};
  for (Input* input : {&part.q, &part.d_o, &part.bias}) queries.apply(*input);
  for (Input* input : {&part.k, &part.v}) keys.apply(*input);
  if (part.has_bias) {
    part.bias.data += cut.key * part.bias.column_stride;
    part.bias_columns = cut.keys;
  }
  if (!whole.slopes.empty()) {
    const bool shared = std::ssize(whole.slopes) == whole.h;
    const auto first = whole.slopes.begin() + (shared ? 0 : cut.sequence * whole.h) + cut.head;
    part.slopes.assign(first, first + cut.heads);
  }
  return part;
}

// The dropout mask depends on a sequence's place in the list and on the longest lengths. Empty
// sequences before the excerpt give it that place. Two after it, which have no scores, give those
// lengths.
void place_for_dropout(Attention& part, std::int64_t place, std::int64_t queries,
                       std::int64_t keys) {
  part.sequences.resize(place);
  part.sequences.push_back({0, 0, part.s, 0, part.s_k, part.shift, part.alibi_shift});
  part.sequences.push_back({.batch = 1, .queries = queries});
  part.sequences.push_back({.batch = 1, .keys = keys});
  part.b = 2;
  part.s = std::max(part.s, queries);
  part.s_k = keys;
  if (part.has_bias) part.bias_columns = keys;
}

}  // namespace

std::int64_t sequence_count(const Attention& a) {
  return a.sequences.empty() ? a.b : std::ssize(a.sequences);
}

reference::Sequence sequence_at(const Attention& a, std::int64_t index) {
  if (!a.sequences.empty()) return a.sequences[index];
  return {index, 0, a.s, 0, a.s_k, a.shift, a.alibi_shift};
}

Attention excerpt_of_queries(const Attention& whole, const Spot& spot) {
  const std::int64_t keys = sequence_at(whole, spot.sequence).keys;
  Attention part = excerpt(whole, {spot.sequence, spot.head, 1, spot.first, spot.rows, 0, keys});
  if (whole.drop_256ths == 0) return part;
  // Each block of rows of each head counts as a sequence.
  const std::int64_t blocks =
      (longest(whole, &reference::Sequence::queries).queries - 1) / kDropoutBlock + 1;
  const std::int64_t head = spot.sequence * whole.h + spot.head;
  place_for_dropout(part, head * blocks + spot.first / kDropoutBlock, 0,
                    longest(whole, &reference::Sequence::keys).keys);
  return part;
}

Attention excerpt_of_keys(const Attention& whole, const Spot& spot) {
  const std::int64_t group = whole.h / whole.h_k;
  const std::int64_t queries = sequence_at(whole, spot.sequence).queries;
  Attention part =
      excerpt(whole, {spot.sequence, spot.head * group, group, 0, queries, spot.first, spot.rows});
  part.wants_dbias = false;
  if (whole.drop_256ths == 0) return part;
  place_for_dropout(part, spot.sequence * whole.h_k + spot.head,
                    longest(whole, &reference::Sequence::queries).queries,
                    longest(whole, &reference::Sequence::keys).keys);
  return part;
}

}  // namespace fmha
