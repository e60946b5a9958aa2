#include "run/interface.hpp"

#include "operands/roles.hpp"
#include "problem/bounds.hpp"
#include "problem/cache.hpp"

namespace fmha {
namespace {

fmha_strides interface_strides(const Problem& p, Role role) {
  const Strides strides = strides_of(p, role);
  return {strides.batch, strides.head, strides.row, strides.column};
}

fmha_problem plain_attention(const Problem& p) {
  const Extents extents = extents_of(p);
  fmha_problem to{};
  to.struct_size = sizeof to;
  to.direction = to_interface(p.direction);
  to.input_type = to_interface(p.prec);
  to.output_type = p.prec == Precision::kFp8Bf16 ? FMHA_BF16 : to.input_type;
  to.b = extents.b;
  to.h = p.h;
  to.h_k = p.h_k;
  to.s = extents.s;
  to.s_k = extents.s_k;
  to.d = p.d;
  to.d_v = p.d_v;
  to.scale = softmax_scale(p);
  to.mask_left = p.mask.left;
  to.mask_right = p.mask.right;
  to.mask_alignment = p.mask.alignment == Alignment::kTopLeft ? FMHA_TOP_LEFT : FMHA_BOTTOM_RIGHT;
  to.q = interface_strides(p, Role::kQ);
  to.k = interface_strides(p, Role::kK);
  to.v = interface_strides(p, Role::kV);
  to.o = interface_strides(p, Role::kO);
  if (p.direction == Direction::kForward) {
    to.write_lse = p.lse ? 1 : 0;
    to.num_splits = static_cast<std::int32_t>(p.num_splits);
    return to;
  }
  to.d_o = interface_strides(p, Role::kDo);
  to.dq = interface_strides(p, Role::kDq);
  to.dk = interface_strides(p, Role::kDk);
  to.dv = interface_strides(p, Role::kDv);
  to.deterministic = p.deterministic ? 1 : 0;
  return to;
}

void add_bias(const Problem& p, fmha_problem& to) {
  if (has_alibi(p)) {
    to.bias_kind = FMHA_ALIBI;
    to.alibi_stride = strides_of(p, Role::kSlopes).batch;
  }
  if (!is_elementwise(p.bias)) return;
  to.bias_kind = FMHA_ELEMENTWISE_BIAS;
  to.bias_columns = extents_of(p).longest_keys;
  to.bias = interface_strides(p, Role::kBias);
  if (!p.dbias || p.direction == Direction::kForward) return;
  to.write_dbias = 1;
  to.dbias = interface_strides(p, Role::kDbias);
}

void add_dropout(const Problem& p, fmha_problem& to) {
  to.drop_256ths = drop_256ths(p);
  if (to.drop_256ths == 0) return;
  if (p.drop_prefs) {
    to.drop_in_memory = 1;
  } else {
    to.drop_seed = p.drop_seed;
    to.drop_offset = p.drop_offset;
  }
}

void add_cache(const Problem& p, fmha_problem& to) {
  if (has_pages_or_slots(p)) {
    const CacheExtents cache = cache_extents(p);
    to.s_k = cache.slot_rows;
    to.cache_entries = cache.entries;
    to.page_rows = p.page_block_size;
    to.table_stride = cache.table_stride;
    to.indexed = p.cache_batch_idx ? 1 : 0;
  }
  if (p.s_knew > 0) {
    to.new_keys = p.s_knew;
    to.k_new = interface_strides(p, Role::kKNew);
    to.v_new = interface_strides(p, Role::kVNew);
  }
  if (p.rotary_dim == 0) return;
  to.rotary_interleaved = p.rotary_interleaved ? 1 : 0;
  to.rotary_dim = p.rotary_dim;
  to.rotary_rows = rotary_rows(p);
}

void add_bounds(const Problem& p, fmha_problem& to) {
  const LengthBounds bounds = length_bounds(p);
  to.device_lengths = 1;
  to.sequence_count = p.b;
  to.max_queries = bounds.queries;
  to.max_keys = bounds.keys;
  to.max_total_keys = bounds.total_keys;
}

std::vector<fmha_sequence> listed_sequences(const Problem& p) {
  std::vector<fmha_sequence> sequences;
  for (const Sequence& one : sequences_of(p)) {
    const std::int64_t first_key = has_pages_or_slots(p) ? 0 : one.first_key;
    sequences.push_back({one.batch, one.first_query, one.queries, first_key, one.keys});
  }
  return sequences;
}

}  // namespace

fmha_direction to_interface(Direction direction) {
  return direction == Direction::kForward ? FMHA_FORWARD : FMHA_BACKWARD;
}

fmha_type to_interface(Precision precision) {
  constexpr fmha_type kTypes[] = {FMHA_FP16, FMHA_BF16, FMHA_E4M3, FMHA_E5M2, FMHA_E4M3};
  return kTypes[static_cast<int>(precision)];
}

Precision precision_of(fmha_type type) {
  if (type == FMHA_E4M3) return Precision::kFp8;
  if (type == FMHA_E5M2) return Precision::kBf8;
  return type == FMHA_FP16 ? Precision::kFp16 : Precision::kBf16;
}

InterfaceProblem::InterfaceProblem(const Problem& problem, bool device_lengths)
    : described_(plain_attention(problem)) {
  if (device_lengths) {
    add_bounds(problem, described_);
  } else {
    sequences_ = listed_sequences(problem);
    described_.sequence_count = std::ssize(sequences_);
    described_.sequences = sequences_.empty() ? nullptr : sequences_.data();
  }
  described_.soft_cap = problem.logits_soft_cap;
  add_bias(problem, described_);
  add_dropout(problem, described_);
  add_cache(problem, described_);
  if (is_scaled(problem)) described_.weight_range = problem.range_p;
}

}  // namespace fmha
