#include "operands/roles.hpp"

#include <algorithm>

#include "fmha/backend.h"
#include "problem/bounds.hpp"
#include "problem/prefix.hpp"
#include "problem/visibility.hpp"
#include "tensors/cache_map.hpp"

namespace fmha {
namespace {

Shape shape_of_keys(const Problem& p, std::int64_t columns, Layout layout, bool by_columns) {
  const Extents extents = extents_of(p);
  Shape shape{extents.b,
              p.h_k,
              extents.s_k,
              columns,
              p.fp8_latent ? Element::kFp8Latent : input_element(key_precision(p)),
              layout,
              by_columns};
  if (!has_pages_or_slots(p)) return shape;
  const CacheExtents cache = cache_extents(p);
  shape.batch = cache.entries;
  shape.rows = cache.entry_rows;
  return shape;
}

// Each page or slot holds one run of a sequence's keys. A shared page counts as its owner's.
Padding padding_of_cache(const Problem& p, Role role) {
  const Shape stored = shape_of(p, role);
  const Problem in_order = with_keys_in_order(p);
  const CacheMap map(p);
  const Prefix prefix(p);
  std::vector<Padding::Block> blocks;
  std::int64_t number = 0;
  for (const Sequence& one : every_sequence(in_order)) {
    for (std::int64_t key = prefix.borrowed_keys(number); key < one.keys; key += stored.rows) {
      blocks.push_back({.batch = map.locate(number, key).entry,
                        .first_row = 0,
                        .rows = std::min(stored.rows, one.keys - key),
                        .columns = stored.columns,
                        .logical_batch = one.batch,
                        .first_logical_row = one.first_key + key});
    }
    ++number;
  }
  return {stored, shape_of(in_order, role), blocks};
}

Shape shape_of_new_keys(const Problem& p, bool packed, std::int64_t columns, Element element) {
  return {packed ? 1 : p.b, p.h_k, packed ? total_new_keys(p) : p.s_knew, columns, element};
}

// Each sequence has a batch entry, and the logical rows are those of Role::kKCache.
Padding padding_of_new_keys(const Problem& p, const Shape& stored) {
  if (p.seqlens_knew.empty() || packs_new_keys(p)) return Padding(stored);
  std::vector<Padding::Block> blocks;
  std::int64_t before = 0;
  for (const std::int64_t count : p.seqlens_knew) {
    blocks.push_back({std::ssize(blocks), 0, count, stored.columns, 0, before});
    before += count;
  }
  return {stored, shape_of_new_keys(p, true, stored.columns, stored.element), blocks};
}

Shape shape_of_factors(const Problem& p, Role scaled) {
  if (p.scaling == Scaling::kPage) return {cache_extents(p).entries, p.h_k, 1, 1, Element::kFp32};
  const ScaleGrid grid = scale_grid(p, scaled);
  return {grid.sequences, grid.heads, grid.blocks, 1, Element::kFp32};
}

Shape shape_of_mask(const Problem& p) {
  const Mask& mask = p.mask;
  const std::int64_t heads = mask_differs_by_head(p) ? p.h : 1;
  if (has_own_pattern(mask))
    return {1, heads, pattern_extent(p), pattern_extent(p), Element::kUint8};
  const Extents extents = extents_of(p);
  return {mask.by_entry ? extents.b : 1, heads, mask.by_query ? extents.s : 1, extents.longest_keys,
          Element::kUint8};
}

// Of a mask that has no row for each query. A loaded one still has the columns of the keys' pads.
Padding padding_of_shared_rows(const Problem& p) {
  const Shape stored = shape_of_mask(p);
  if (has_own_pattern(p.mask) || p.group_mode) return Padding(stored);
  Shape logical = stored;
  logical.columns = p.s_k;
  std::vector<Padding::Block> blocks;
  for (std::int64_t n = 0; n < stored.batch; ++n) blocks.push_back({n, 0, 1, p.s_k, n, 0});
  return {stored, logical, blocks};
}

std::vector<Role> those_stored(const Problem& p, std::vector<Role> roles) {
  std::erase_if(roles, [&](Role role) {
    return p.v_in_k && is_one_of(role, {Role::kV, Role::kVNew, Role::kVCache, Role::kDv});
  });
  return roles;
}

}  // namespace

const char* name_of(Role role) {
  constexpr const char* kNames[] = {"q",
                                    "k",
                                    "v",
                                    "o",
                                    "lse",
                                    "do",
                                    "dq",
                                    "dk",
                                    "dv",
                                    "bias",
                                    "dbias",
                                    "alibi_slopes",
                                    "drop_state",
                                    "scales",
                                    "block_table",
                                    "cache_index",
                                    "k_new",
                                    "v_new",
                                    "rotary_cos",
                                    "rotary_sin",
                                    "k_cache",
                                    "v_cache",
                                    "cu_seqlens_q",
                                    "cu_seqlens_k",
                                    "seqlens_q",
                                    "seqlens_k",
                                    "cu_seqlens_new",
                                    "seqlens_new",
                                    "q_scales",
                                    "k_scales",
                                    "v_scales",
                                    "sinks",
                                    "dsinks",
                                    "attn_mask",
                                    "indices"};
  return kNames[static_cast<int>(role)];
}

std::optional<Role> factors_of(const Problem& p, Role role) {
  if (p.scaling == Scaling::kTensor) return std::nullopt;
  if (role == Role::kK) return Role::kKScales;
  if (role == Role::kV && !p.v_in_k) return Role::kVScales;
  if (role == Role::kQ && is_8_bit(p.prec) && p.scaling != Scaling::kPage) return Role::kQScales;
  return std::nullopt;
}

ScaleGrid scale_grid(const Problem& p, Role role) {
  const LengthBounds bounds = length_bounds(p);
  const bool of_queries = role == Role::kQ;
  return {.sequences = p.b,
          .heads = of_queries && p.scaling == Scaling::kBlock ? p.h : p.h_k,
          .blocks = ((of_queries ? bounds.queries : bounds.keys) - 1) / rows_per_scale(p) + 1,
          .block_rows = rows_per_scale(p)};
}

bool has_alibi(const Problem& p) {
  return p.bias == Bias::kAlibi || p.bias == Bias::kAlibiPerEntry;
}

bool has_mask_tensor(const Problem& p) {
  const Pattern pattern = p.mask.pattern;
  return pattern == Pattern::kTree || pattern == Pattern::kBlocks || pattern == Pattern::kLoaded;
}

Style style_of(const Problem& p, Role role) {
  if (role == Role::kQ) return p.q_style;
  if (role == Role::kK) return p.k_style;
  if (role == Role::kV) return p.v_style;
  return role == Role::kDo ? p.do_style : Style::kAsInit;
}

std::vector<Role> inputs_of(const Problem& p) {
  std::vector<Role> roles = {Role::kQ, Role::kK, Role::kV};
  if (p.direction == Direction::kBackward) {
    for (const Role role : {Role::kO, Role::kLse, Role::kDo}) roles.push_back(role);
  }
  if (is_elementwise(p.bias)) roles.push_back(Role::kBias);
  if (has_alibi(p)) roles.push_back(Role::kSlopes);
  if (p.init_sink) roles.push_back(Role::kSinks);
  if (has_mask_tensor(p)) roles.push_back(Role::kMask);
  if (p.topk > 0) roles.push_back(Role::kIndices);
  if (p.drop_prefs && p.p_drop > 0) roles.push_back(Role::kDropState);
  if (has_8_bit_keys(p)) roles.push_back(Role::kScales);
  for (const Role scaled : {Role::kQ, Role::kK, Role::kV}) {
    if (const std::optional<Role> role = factors_of(p, scaled)) roles.push_back(*role);
  }
  if (p.page_block_size > 0) roles.push_back(Role::kBlockTable);
  if (p.cache_batch_idx) roles.push_back(Role::kCacheIndex);
  if (p.s_knew > 0) roles.insert(roles.end(), {Role::kKNew, Role::kVNew});
  if (p.rotary_dim > 0) roles.insert(roles.end(), {Role::kRotaryCos, Role::kRotarySin});
  for (const Role role : lengths_of(p)) roles.push_back(role);
  return those_stored(p, std::move(roles));
}

std::vector<Role> outputs_of(const Problem& p) {
  if (p.direction == Direction::kForward) return {Role::kO, Role::kLse};
  std::vector<Role> roles = {Role::kDq, Role::kDk, Role::kDv};
  if (p.dbias) roles.push_back(Role::kDbias);
  if (p.sink_grad) roles.push_back(Role::kDsinks);
  return those_stored(p, std::move(roles));
}

std::vector<Role> roles_of(const Problem& p) {
  std::vector<Role> roles = inputs_of(p);
  for (const Role role : outputs_of(p)) roles.push_back(role);
  return roles;
}

std::vector<Role> appended_of(const Problem& p) {
  if (p.s_knew == 0) return {};
  return those_stored(p, {Role::kKCache, Role::kVCache});
}

std::vector<Role> lengths_of(const Problem& p) {
  if (!offers_device_lengths(p)) return {};
  const bool packs_keys = p.group_mode && !has_pages_or_slots(p);
  std::vector<Role> roles;
  if (p.group_mode) roles.push_back(Role::kCuSeqlensQ);
  if (packs_keys) roles.push_back(Role::kCuSeqlensK);
  if (!p.group_mode || !p.s_qpad.empty()) roles.push_back(Role::kSeqlensQ);
  if (!packs_keys || !p.s_kpad.empty()) roles.push_back(Role::kSeqlensK);
  if (!p.seqlens_knew.empty())
    roles.push_back(packs_new_keys(p) ? Role::kCuSeqlensNew : Role::kSeqlensNew);
  return roles;
}

std::vector<Role> packed_with(const Problem& p, Role role) {
  if (p.qkv_packed == Packing::kNone) return {role};
  for (std::vector<Role> roles :
       {std::vector{Role::kQ, Role::kK, Role::kV}, std::vector{Role::kDq, Role::kDk, Role::kDv}}) {
    if (p.qkv_packed == Packing::kKv) roles.erase(roles.begin());
    if (std::ranges::count(roles, role) > 0) return roles;
  }
  return {role};
}

BufferView view_of(const Problem& p, Role role) {
  const std::vector<Role> roles = packed_with(p, role);
  BufferView view{roles.front(), 0, 0, 0, 0};
  for (const Role one : roles) {
    const Shape shape = shape_of(p, one);
    const std::size_t width = roles.size() > 1 ? shape.heads * shape.row_bytes() : shape.bytes();
    if (one == role) view.offset = view.pitch;
    if (one == role) view.width = width;
    view.pitch += width;
    view.buffer_bytes += shape.bytes();
  }
  return view;
}

Shape shape_of(const Problem& p, Role role) {
  const Layout layout = packed_with(p, role).size() > 1 ? Layout::kBshd : p.iperm;
  const Element input = input_element(p.prec);
  const Element wide = wide_element(p.prec);
  const auto [b, s, s_k, longest_keys] = extents_of(p);
  switch (role) {
    case Role::kQ:
    case Role::kDq:
      return {b, p.h, s, p.d, role == Role::kQ ? input : wide, layout};
    case Role::kK:
      return shape_of_keys(p, p.d, layout, false);
    case Role::kV:
      return shape_of_keys(p, p.d_v, layout, p.v_by_columns);
    case Role::kDk:
    case Role::kDv:
      return {b, p.h_k, s_k, role == Role::kDk ? p.d : p.d_v, wide, layout};
    case Role::kO:
    case Role::kDo:
      return {b, p.h, s, p.d_v, role == Role::kO ? output_element(p.prec) : input, p.operm};
    case Role::kBias:
      return {p.bias == Bias::kMatrixPerEntry ? b : 1, p.bias == Bias::kMatrix ? 1 : p.h, s,
              longest_keys, wide};
    case Role::kDbias:
      return {b, p.h, s, longest_keys, wide};
    case Role::kSlopes:
      return {p.bias == Bias::kAlibiPerEntry ? p.b : 1, p.h, 1, 1, Element::kFp32};
    case Role::kSinks:
    case Role::kDsinks:
      return {1, p.h, 1, 1, Element::kFp32};
    case Role::kMask:
      return shape_of_mask(p);
    case Role::kIndices:
      return {b, p.h_k, s, p.topk, Element::kInt32, p.iperm};
    case Role::kDropState:
      return {1, 1, 1, 2, Element::kUint64};
    case Role::kScales:
      return {1, 1, 1, FMHA_SCALE_COUNT, Element::kFp32};
    case Role::kBlockTable:
      return {1, 1, cache_extents(p).slots, cache_extents(p).table_stride, Element::kInt32};
    case Role::kCuSeqlensQ:
    case Role::kCuSeqlensK:
    case Role::kCuSeqlensNew:
      return {1, 1, 1, p.b + 1, Element::kInt32};
    case Role::kSeqlensQ:
    case Role::kSeqlensK:
    case Role::kSeqlensNew:
    case Role::kCacheIndex:
      return {1, 1, 1, p.b, Element::kInt32};
    case Role::kKNew:
    case Role::kVNew: {
      Shape shape =
          shape_of_new_keys(p, packs_new_keys(p), role == Role::kKNew ? p.d : p.d_v, input);
      shape.layout = p.iperm;
      shape.by_columns = role == Role::kVNew && p.v_by_columns;
      return shape;
    }
    case Role::kQScales:
      return shape_of_factors(p, Role::kQ);
    case Role::kKScales:
    case Role::kVScales:
      return shape_of_factors(p, Role::kK);
    case Role::kRotaryCos:
    case Role::kRotarySin:
      return {1, 1, rotary_rows(p), p.rotary_dim / 2, wide};
    case Role::kKCache:
    case Role::kVCache:
      return shape_of_new_keys(p, !p.seqlens_knew.empty(), role == Role::kKCache ? p.d : p.d_v,
                               input_element(key_precision(p)));
    case Role::kLse:
      break;
  }
  return {b, p.h, s, 1, Element::kFp32};
}

Strides strides_of(const Problem& p, Role role) {
  const Shape shape = shape_of(p, role);
  Strides strides = shape.strides();
  if (const BufferView view = view_of(p, role); !view.is_whole()) {
    strides.row = static_cast<std::int64_t>(view.pitch / size_of(shape.element));
    strides.batch = std::max<std::int64_t>(shape.rows, 1) * strides.row;
  }
  if (is_one_of(role, {Role::kQScales, Role::kKScales, Role::kVScales}) &&
      p.scaling != Scaling::kBlock) {
    strides.row = 0;
  }
  if (role == Role::kMask) {
    return {shape.batch > 1 ? strides.batch : 0, shape.heads > 1 ? strides.head : 0,
            shape.rows > 1 ? strides.row : 0, 1};
  }
  if (!is_one_of(role, {Role::kBias, Role::kSlopes})) return strides;
  if (p.bias != Bias::kMatrixPerEntry && p.bias != Bias::kAlibiPerEntry) strides.batch = 0;
  if (p.bias == Bias::kMatrix) strides.head = 0;
  return strides;
}

Padding padding_of(const Problem& p, Role role) {
  if (role == Role::kMask && !p.mask.by_query) return padding_of_shared_rows(p);
  if (has_pages_or_slots(p) && is_one_of(role, {Role::kK, Role::kV})) {
    return padding_of_cache(p, role);
  }
  if (is_one_of(role, {Role::kKNew, Role::kVNew})) return padding_of_new_keys(p, shape_of(p, role));
  return padding_of(p, role, shape_of(p, role));
}

Padding padding_of(const Problem& p, Role role, const Shape& stored) {
  const std::vector<Sequence> sequences = sequences_of(p);
  const bool has_rows = is_one_of(
      role, {Role::kQ, Role::kK, Role::kV, Role::kO, Role::kLse, Role::kDo, Role::kDq, Role::kDk,
             Role::kDv, Role::kBias, Role::kDbias, Role::kMask, Role::kIndices});
  if (sequences.empty() || !has_rows) return Padding(stored);
  const bool of_keys = is_one_of(role, {Role::kK, Role::kV, Role::kDk, Role::kDv});
  const bool of_scores = is_one_of(role, {Role::kBias, Role::kDbias, Role::kMask});
  const std::int64_t columns = of_scores && !p.group_mode ? p.s_k : stored.columns;
  std::vector<Padding::Block> blocks;
  std::int64_t packed_rows = 0;
  for (const Sequence& one : sequences) {
    const std::int64_t batch = stored.batch == 1 ? 0 : one.batch;
    blocks.push_back({.batch = batch,
                      .first_row = of_keys ? one.first_key : one.first_query,
                      .rows = of_keys ? one.keys : one.queries,
                      .columns = role == Role::kBias ? one.keys : std::min(columns, stored.columns),
                      .logical_batch = batch,
                      .first_logical_row = p.group_mode ? packed_rows : 0});
    packed_rows += blocks.back().rows;
  }
  const std::int64_t nominal_rows = of_keys ? p.s_k : p.s;
  Shape logical = stored;
  logical.rows = p.group_mode ? packed_rows : nominal_rows;
  logical.columns = columns;
  return {stored, logical, blocks};
}

double tensor_bytes(const Problem& problem) {
  double bytes = 0;
  for (const std::vector<Role>& roles : {roles_of(problem), appended_of(problem)}) {
    for (const Role role : roles) {
      const Shape shape = shape_of(problem, role);
      bytes += static_cast<double>(shape.bytes());
      if (factors_of(problem, role))
        bytes += static_cast<double>(shape.total_rows()) * sizeof(float);
    }
  }
  return bytes;
}

}  // namespace fmha
