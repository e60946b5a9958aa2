#include "validate/excerpt.hpp"

#include <algorithm>

namespace fmha {
namespace {

using reference::Attention;
using reference::Input;

void start_at(Input& input, std::int64_t batch, std::int64_t head, std::int64_t row) {
  if (input.data == nullptr) return;
  input.data += batch * input.batch_stride + head * input.head_stride + row * input.row_stride;
  reference::Factors& factors = input.factors;
  if (factors.data == nullptr) return;
  factors.data += batch * factors.batch_stride + head * factors.head_stride + row;
}

std::int64_t longest(const Attention& a, std::int64_t reference::Sequence::*length) {
  return (a.sequences.empty() ? sequence_at(a, 0) : std::ranges::max(a.sequences, {}, length)).*
         length;
}

struct Cut {
  std::int64_t sequence;
  std::int64_t head, heads;  // of the queries, all of one KV head
  std::int64_t query, queries, key, keys;
};

Attention excerpt(const Attention& whole, const Cut& cut) {
  const reference::Sequence own = sequence_at(whole, cut.sequence);
  const std::int64_t kv_head = cut.head / (whole.h / whole.h_k);
  Attention part = whole;
  part.sequences.clear();
  part.b = part.h_k = 1;
  part.h = cut.heads;
  part.s = cut.queries;
  part.s_k = cut.keys;
  part.shift = own.shift + cut.query - cut.key;
  part.alibi_shift = own.alibi_shift + cut.query - cut.key;
  part.max_queries = std::max(whole.max_queries, longest(whole, &reference::Sequence::queries));
  part.max_keys = std::max(whole.max_keys, longest(whole, &reference::Sequence::keys));

  for (Input* input : {&part.q, &part.d_o, &part.bias}) {
    start_at(*input, own.batch, cut.head, own.first_query + cut.query);
  }
  for (Input* input : {&part.k, &part.v}) {
    start_at(*input, own.batch, kv_head, own.first_key + cut.key);
  }
  if (part.has_bias) {
    part.bias.data += cut.key * part.bias.column_stride;
    part.bias_columns = cut.keys;
  }
  if (!whole.slopes.empty()) {
    const bool shared = std::ssize(whole.slopes) == whole.h;
    const auto first = whole.slopes.begin() + (shared ? 0 : cut.sequence * whole.h) + cut.head;
    part.slopes.assign(first, first + cut.heads);
  }
  if (!whole.sinks.empty()) {
    part.sinks.assign(&whole.sinks[cut.head], &whole.sinks[cut.head] + cut.heads);
  }
  if (reference::Lists& lists = part.lists; lists.data != nullptr) {
    lists.data += own.batch * lists.batch_stride + kv_head * lists.head_stride +
                  (own.first_query + cut.query) * lists.row_stride;
  }
  part.origin = {cut.query, cut.key, own.keys};
  part.pattern = reference::pattern_of(whole, own, cut.sequence, cut.head);
  return part;
}

// The dropout mask depends on a sequence's place in the list, which empty ones before it give.
void place_for_dropout(Attention& part, std::int64_t place) {
  part.sequences.resize(place);
  part.sequences.push_back({0, 0, part.s, 0, part.s_k, part.shift, part.alibi_shift});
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
  const std::int64_t blocks = (part.max_queries - 1) / kDropoutBlock + 1;
  const std::int64_t head = spot.sequence * whole.h + spot.head;
  part.max_queries = kDropoutBlock;
  place_for_dropout(part, head * blocks + spot.first / kDropoutBlock);
  return part;
}

Attention excerpt_of_keys(const Attention& whole, const Spot& spot) {
  const std::int64_t group = whole.h / whole.h_k;
  const std::int64_t queries = sequence_at(whole, spot.sequence).queries;
  Attention part =
      excerpt(whole, {spot.sequence, spot.head * group, group, 0, queries, spot.first, spot.rows});
  part.wants_dbias = false;
  if (whole.drop_256ths > 0) place_for_dropout(part, spot.sequence * whole.h_k + spot.head);
  return part;
}

Attention excerpt_of_group(const Attention& whole, std::int64_t sequence, std::int64_t head) {
  Attention part = excerpt_of_keys(whole, {sequence, head, 0, sequence_at(whole, sequence).keys});
  part.wants_dbias = whole.wants_dbias;
  return part;
}

}  // namespace fmha
