#include "operands/disguise.hpp"

#include "fmha/backend.h"
#include "problem/cache.hpp"
#include "problem/visibility.hpp"

namespace fmha {
namespace {

// The numbers that a disguise's seed gives.
enum class Draw {
  kBatch,
  kGroup,
  kMember,
  kRow,
  kKeyOrder,
  kValueOrder,
  kKeys,
  kValues,
  kGradient,
  kListOrder
};

// Q K^T stays as it is where both have the same signs and order of channels. O takes V's.
bool has_key_channels(const Problem& p, Role role) {
  return is_one_of(role, {Role::kQ, Role::kK, Role::kKNew, Role::kKCache, Role::kDq, Role::kDk}) ||
         (p.v_in_k && is_one_of(role, {Role::kO, Role::kDo}));
}

bool has_value_channels(Role role) {
  return is_one_of(role, {Role::kV, Role::kVNew, Role::kVCache, Role::kO, Role::kDo, Role::kDv});
}

bool has_query_rows(Role role) {
  return is_one_of(role, {Role::kQ, Role::kO, Role::kLse, Role::kDo, Role::kDq, Role::kBias,
                          Role::kDbias, Role::kIndices});
}

bool has_heads(const Problem& p, Role role) {
  return has_key_channels(p, role) || has_value_channels(role) || has_query_rows(role) ||
         is_one_of(role, {Role::kSlopes, Role::kQScales, Role::kKScales, Role::kVScales,
                          Role::kSinks, Role::kDsinks});
}

// Dropout's mask belongs to a place. So do the usual slopes, which a backend may compute itself.
// A mask's tensor stays where it is too, so that one form of it serves all launches.
bool heads_can_move(const Problem& p) {
  return p.p_drop == 0 && p.bias != Bias::kAlibi && !mask_differs_by_head(p);
}

bool entries_can_move(const Problem& p) {
  return p.p_drop == 0 && !has_sequences(p) && !has_pages_or_slots(p) && p.seqlens_knew.empty() &&
         !p.mask.by_entry;
}

bool queries_can_move(const Problem& p) {
  return p.p_drop == 0 && !has_sequences(p) && !is_masked(p) && !has_alibi(p) &&
         p.scaling != Scaling::kBlock;
}

// A decoy changes the weights, and each tensor of floats that no other disguise need change. But an
// 8-bit backward may take its scales from the launch before, and a -inf must stay that.
bool is_flipped_in_decoy(const Problem& p, Role role) {
  if (p.direction == Direction::kBackward && is_8_bit(p.prec)) return role == Role::kDo;
  if (role == Role::kBias) return p.load.empty() && p.init != Init::kMaskedBias;
  if (role == Role::kSinks) return p.load.empty();
  return is_one_of(role, {Role::kQ, Role::kDo, Role::kSlopes, Role::kScales, Role::kRotaryCos,
                          Role::kRotarySin, Role::kDropState, Role::kIndices});
}

std::uint32_t power_of_two_in(std::int64_t number) {
  return static_cast<std::uint32_t>(number & -number);
}

}  // namespace

StridedTensor disguised_part(const Problem& p, Role role, std::byte* data, const Strides& strides) {
  const Shape shape = shape_of(p, role);
  if (role == Role::kDropState) return {.data = data, .element_bytes = 4, .columns = 4};
  const std::int64_t groups = std::min(shape.heads, p.h_k);
  const auto extent = [](std::int64_t size) { return static_cast<Index>(size); };
  return {.data = data,
          .element_bytes = static_cast<int>(size_of(shape.element)),
          .batch = extent(shape.batch),
          .groups = extent(groups),
          .members = extent(shape.heads / groups),
          .rows = extent(shape.rows),
          .columns = role == Role::kScales ? Index{FMHA_SCALE_O} : extent(shape.columns),
          .batch_stride = strides.batch,
          .head_stride = strides.head,
          .row_stride = strides.row,
          .column_stride = strides.column};
}

Placement placement_of(const Problem& p, Role role, const Disguise& disguise) {
  Placement placement{.batch = {}, .group = {}, .member = {}, .row = {}};
  placement.flips_all = disguise.decoy && is_flipped_in_decoy(p, role);
  if (!has_heads(p, role)) return placement;

  const auto drawn = [&](Draw draw) {
    return disguise.seed == 0 ? 0 : hash_at(disguise.seed, static_cast<std::uint64_t>(draw));
  };
  const auto turn = [&](Draw draw, std::int64_t extent) {
    if (extent <= 1) return Turn{};
    return Turn{static_cast<Index>(drawn(draw) % extent), disguise.mirrored};
  };
  const StridedTensor tensor = disguised_part(p, role, nullptr, {});
  if (entries_can_move(p)) placement.batch = turn(Draw::kBatch, tensor.batch);
  if (heads_can_move(p)) {
    placement.group = turn(Draw::kGroup, tensor.groups);
    placement.member = turn(Draw::kMember, tensor.members);
  }
  if (queries_can_move(p) && has_query_rows(role)) placement.row = turn(Draw::kRow, tensor.rows);

  if (has_key_channels(p, role)) {
    placement.column_seed = drawn(Draw::kKeys);
    const std::uint32_t span = power_of_two_in(p.v_in_k ? p.d | p.d_v : p.d);  // V stays in front
    if (p.rotary_dim == 0) placement.order = drawn(Draw::kKeyOrder) % span;
  } else if (has_value_channels(role)) {
    placement.column_seed = drawn(Draw::kValues);
    placement.order = drawn(Draw::kValueOrder) % power_of_two_in(p.d_v);
  } else if (role == Role::kIndices) {
    placement.order = drawn(Draw::kListOrder) % power_of_two_in(p.topk);
  }
  // Signs of channels cancel in delta, and this one does not. A decoy has it in all heads.
  if (!disguise.decoy &&
      is_one_of(role, {Role::kDo, Role::kDq, Role::kDk, Role::kDv, Role::kDbias, Role::kDsinks}))
    placement.group_seed = drawn(Draw::kGradient);
  return placement;
}

Flips flips_of(const Problem& p, Role role) {
  constexpr std::uint32_t kDoubleOrHalve = 1U << 23;
  if (role == Role::kScales) return {.bit = kDoubleOrHalve};
  if (is_one_of(role, {Role::kDropState, Role::kIndices})) return {.bit = 1};
  Flips flips{.bit = 1U << (8 * size_of(shape_of(p, role).element) - 1)};
  if (has_key_channels(p, role) && p.rotary_dim > 0) {  // a pair that RoPE turns has one sign
    flips.column_mask = p.rotary_interleaved ? ~1U : power_of_two_in(p.rotary_dim / 2) - 1;
  }
  return flips;
}

std::vector<Rearrangement> by_type(const Problem& p, Role role, const Rearrangement& whole) {
  if (role != Role::kK || !p.fp8_latent) return {whole};
  const auto piece = [&](std::int64_t offset, std::int64_t end, int element_bytes,
                         std::uint32_t bit) {
    Rearrangement job = whole;
    StridedTensor& part = job.tensor;
    part.data += offset;
    part.element_bytes = element_bytes;
    part.columns = static_cast<Index>((end - offset) / element_bytes);
    for (std::int64_t* stride : {&part.batch_stride, &part.head_stride, &part.row_stride}) {
      *stride /= element_bytes;
    }
    job.flips.bit = bit;
    return job;
  };
  // No order of channels takes a code out of its tile, so the scales only follow their rows.
  Rearrangement scales = piece(LatentRow::kScalesOffset, LatentRow::kRopeOffset, 4, 0);
  scales.from.order = scales.to.order = 0;
  return {piece(0, LatentRow::kCodes, 1, 0x80), scales,
          piece(LatentRow::kRopeOffset, LatentRow::kBytes, 2, 0x8000)};
}

}  // namespace fmha
