#include "run/interface.hpp"

#include <cstddef>

#include "operands/operands.hpp"
#include "problem/bounds.hpp"
#include "problem/cache.hpp"
#include "problem/mask_rules.hpp"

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
  to.output_type = is_8_bit(p.prec) && !has_8_bit_output(p.prec) ? FMHA_BF16 : to.input_type;
  to.b = extents.b;
  to.h = p.h;
  to.h_k = p.h_k;
  to.s = extents.s;
  to.s_k = extents.s_k;
  to.d = p.d;
  to.d_v = p.d_v;
  to.scale = softmax_scale(p);
  to.q = interface_strides(p, Role::kQ);
  to.k = interface_strides(p, Role::kK);
  if (!p.v_in_k) to.v = interface_strides(p, Role::kV);
  to.o = interface_strides(p, Role::kO);
  if (p.direction == Direction::kForward) {
    to.write_lse = p.lse ? 1 : 0;
    to.num_splits = static_cast<std::int32_t>(p.num_splits);
    to.batch_invariant = p.batch_invariant ? 1 : 0;
    return to;
  }
  to.d_o = interface_strides(p, Role::kDo);
  to.dq = interface_strides(p, Role::kDq);
  to.dk = interface_strides(p, Role::kDk);
  if (!p.v_in_k) to.dv = interface_strides(p, Role::kDv);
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

void add_mask(const Problem& p, fmha_problem& to) {
  constexpr fmha_pattern kPatterns[] = {FMHA_NO_PATTERN,  FMHA_PREFIX, FMHA_ANSWERS,
                                        FMHA_NEIGHBOURS,  FMHA_TREE,   FMHA_BLOCK_MASK,
                                        FMHA_ELEMENT_MASK};
  to.mask_left = p.mask.left;
  to.mask_right = p.mask.right;
  to.mask_alignment = is_bottom_right(p) ? FMHA_BOTTOM_RIGHT : FMHA_TOP_LEFT;
  to.sink_keys = p.mask.sink_keys;
  to.chunk = p.chunk;
  to.pattern = kPatterns[static_cast<int>(p.mask.pattern)];
  const reference::Pattern pattern = pattern_of(p);
  to.pattern_sizes[0] = pattern.a;
  to.pattern_sizes[1] = pattern.b;
  to.mask_rows = pattern.rows;
  to.mask_columns = pattern.columns;
  if (has_mask_tensor(p)) to.mask = interface_strides(p, Role::kMask);
}

void add_precisions(const Problem& p, fmha_problem& to) {
  constexpr fmha_scaling kScalings[] = {FMHA_PER_TENSOR, FMHA_PER_HEAD, FMHA_PER_BLOCK,
                                        FMHA_PER_PAGE};
  if (is_scaled(p)) to.weight_range = p.range_p;
  to.fp8_kv = has_fp8_kv(p) ? 1 : 0;
  to.fp32_output = p.prec == Precision::kFp8Fp32 ? 1 : 0;
  to.scaling = kScalings[static_cast<int>(p.scaling)];
  for (const auto& [role, strides] :
       {std::pair(Role::kQ, &to.q_scale), std::pair(Role::kK, &to.k_scale),
        std::pair(Role::kV, &to.v_scale)}) {
    if (const std::optional<Role> holder = factors_of(p, role))
      *strides = interface_strides(p, *holder);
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
    to.shared_keys = shared_visible_keys(p);
  }
  if (p.s_knew > 0) {
    to.new_keys = shape_of(p, Role::kKNew).rows;
    to.uneven_new_keys = p.seqlens_knew.empty() ? 0 : 1;
    to.k_new = interface_strides(p, Role::kKNew);
    if (!p.v_in_k) to.v_new = interface_strides(p, Role::kVNew);
  }
  if (p.rotary_dim == 0) return;
  to.rotary_interleaved = p.rotary_interleaved ? 1 : 0;
  to.rotary_dim = p.rotary_dim;
  to.rotary_rows = rotary_rows(p);
}

static_assert(LatentRow::kCodes == FMHA_LATENT_CODES &&
              LatentRow::kTile == FMHA_LATENT_CODES_PER_SCALE &&
              LatentRow::kScalesOffset == FMHA_LATENT_SCALES_OFFSET &&
              LatentRow::kRopeOffset == FMHA_LATENT_ROPE_OFFSET &&
              LatentRow::kBytes == FMHA_LATENT_ROW_BYTES);

void add_latent(const Problem& p, fmha_problem& to) {
  to.v_in_k = p.v_in_k ? 1 : 0;
  to.fp8_latent = p.fp8_latent ? 1 : 0;
  to.topk = p.topk;
  if (p.topk > 0) to.indices = interface_strides(p, Role::kIndices);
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
  constexpr fmha_type kTypes[] = {FMHA_FP16, FMHA_BF16, FMHA_E4M3, FMHA_E5M2, FMHA_E4M3, FMHA_E4M3};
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
    new_key_counts_ = problem.seqlens_knew;
    described_.new_key_counts = new_key_counts_.empty() ? nullptr : new_key_counts_.data();
  }
  described_.soft_cap = problem.logits_soft_cap;
  described_.has_sinks = problem.init_sink ? 1 : 0;
  described_.write_dsinks = writes_dsinks(problem) ? 1 : 0;
  add_mask(problem, described_);
  add_bias(problem, described_);
  add_dropout(problem, described_);
  add_cache(problem, described_);
  add_precisions(problem, described_);
  add_latent(problem, described_);
}

void InterfaceProblem::withhold_promises_past(std::size_t problem_size) {
  if (problem_size <= offsetof(fmha_problem, shared_keys)) described_.shared_keys = 0;
}

}  // namespace fmha
