#include "operands/alone.hpp"

#include <algorithm>

#include "operands/kv_cache.hpp"
#include "operands/length_tensors.hpp"
#include "operands/mask_tensors.hpp"
#include "operands/scales.hpp"
#include "operands/sequence_rows.hpp"
#include "tensors/guarded_buffer.hpp"

namespace fmha {
namespace {

void copy_rows(const Operands& whole, std::int64_t sequence, Role role, Operands& alone) {
  const Tensor& from = whole[role];
  Tensor& to = alone[role] = scaled_like(from, alone[role].shape());
  std::fill_n(to.data(), to.shape().bytes(), kPoison);
  const std::int64_t columns =
      role == Role::kBias ? every_sequence(alone.problem()).front().keys : to.shape().columns;
  const SequenceRows sources(whole.problem(), role);
  SequenceRows(alone.problem(), role).for_each([&](const SequenceRows::Row& row) {
    to.take_row(row.stored, from, sources(sequence, row.head, row.index), columns);
  });
  share_factors(alone, role);
}

// A loaded mask may be shared along any axis but its columns.
void copy_mask(const Operands& whole, std::int64_t sequence, Tensor& to) {
  const Sequence one = every_sequence(whole.problem())[sequence];
  const Strides strides = strides_of(whole.problem(), Role::kMask);
  const Shape& shape = to.shape();
  std::fill_n(to.data(), shape.bytes(), kPoison);
  for (std::int64_t head = 0; head < shape.heads; ++head) {
    for (std::int64_t row = 0; row < std::min(shape.rows, one.queries); ++row) {
      std::copy_n(whole[Role::kMask].data() + one.batch * strides.batch + head * strides.head +
                      (one.first_query + row) * strides.row,
                  one.keys, to.data() + to.offset_of(head * shape.rows + row));
    }
  }
}

}  // namespace

Problem problem_alone(const Problem& whole, std::int64_t sequence) {
  Problem p = whole;
  p.b = 1;
  p.given = {};
  p.loaded_census.reset();
  for (std::vector<std::int64_t>* list : {&p.seqlens_q, &p.seqlens_k, &p.s_qpad, &p.s_kpad}) {
    if (!list->empty()) *list = {std::int64_t{(*list)[sequence]}};
  }
  if (p.group_mode) {
    p.s = p.seqlens_q.front();
    p.s_k = p.seqlens_k.front();
  }
  p.s_knew = new_keys_of(whole, sequence);
  p.seqlens_knew.clear();
  p.shared_prefix = p.max_s = p.max_s_k = p.max_total_k = 0;
  if (p.qkv_packed == Packing::kQkv) p.qkv_packed = Packing::kNone;
  return p;
}

Operands operands_alone(const Operands& whole, std::int64_t sequence, const Problem& alone) {
  Operands operands(alone, Operands::Unfilled{});
  for (const Role role : inputs_of(alone)) {
    const std::size_t bytes = operands[role].shape().bytes();
    if (is_one_of(role, {Role::kQ, Role::kK, Role::kV, Role::kBias, Role::kKNew, Role::kVNew,
                         Role::kIndices})) {
      copy_rows(whole, sequence, role, operands);
    } else if (role == Role::kMask && has_own_pattern(alone.mask)) {
      fill_pattern(alone, operands[role]);
    } else if (role == Role::kMask) {
      copy_mask(whole, sequence, operands[role]);
    } else if (is_one_of(role, {Role::kSlopes, Role::kSinks, Role::kScales, Role::kRotaryCos,
                                Role::kRotarySin})) {
      const bool per_sequence = role == Role::kSlopes && alone.bias == Bias::kAlibiPerEntry;
      std::copy_n(whole[role].data() + (per_sequence ? sequence * bytes : 0), bytes,
                  operands[role].data());
    }
  }
  for (const Role role : lengths_of(alone)) operands[role] = length_tensor(alone, role);
  fill_cache_tables(operands);
  operands[Role::kO].set_scale(whole[Role::kO].scale());
  return operands;
}

}  // namespace fmha
