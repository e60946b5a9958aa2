#include "cache/remainder.hpp"

#include <algorithm>

#include "runtime/family.hpp"
#include "runtime/shapes.hpp"
#include "variant/mask.hpp"

namespace fmha::kernels::cache {
namespace {

void require(bool condition, const char* rule) {
  if (!condition) throw Unsupported(rule);
}

// Lengths on the device are cut to size instead.
void check_sequences(const fmha_problem& p) {
  if (p.device_lengths != 0) {
    require(p.rotary_dim == 0 || p.rotary_rows > 0, "RoPE needs rotary_rows");
    return;
  }
  const fmha_sequence whole{0, 0, p.s, 0, p.s_k};
  const bool uneven = p.uneven_new_keys != 0 && p.new_keys > 0;
  const int64_t count = p.sequence_count > 0 ? p.sequence_count : (uneven ? p.b : 1);
  for (int64_t n = 0; n < count; ++n) {
    const fmha_sequence& one = p.sequence_count > 0 ? p.sequences[n] : whole;
    const int64_t added = uneven ? p.new_key_counts[n] : p.new_keys;
    require(added >= 0 && added <= p.new_keys, "new_key_counts must be from 0 to new_keys");
    require(one.keys >= added, "a sequence has fewer keys than new_keys");
    require(p.cache_entries == 0 || one.first_key == 0, "in a cache, first_key must be 0");
    require(p.page_rows == 0 || (one.keys + p.page_rows - 1) / p.page_rows <= p.table_stride,
            "a sequence has more pages than table_stride");
    const int64_t turned =
        std::max(added, has_mask(p) ? one.queries : std::min<int64_t>(one.queries, 1));
    require(p.rotary_dim == 0 || turned == 0 || one.keys - added + turned <= p.rotary_rows,
            "a position lies past rotary_rows");
  }
}

}  // namespace

void check_description(const fmha_problem& p) {
  require(std::min<int64_t>(
              {p.num_splits, p.cache_entries, p.page_rows, p.new_keys, p.rotary_dim}) >= 0 &&
              std::max(p.cache_entries, p.page_rows) <= kMaxLength,
          "num_splits, cache_entries, page_rows, new_keys and rotary_dim must be from 0 to 10^9");
  require(p.cache_entries > 0 || (p.page_rows == 0 && p.indexed == 0),
          "page_rows and indexed need cache_entries");
  if (p.cache_entries == 0 && p.new_keys == 0 && p.rotary_dim == 0) return;
  require(p.direction == FMHA_FORWARD, "backward takes no cache, new keys or RoPE");
  require(p.rotary_dim % 2 == 0 && p.rotary_dim <= p.d, "rotary_dim must be even, and at most d");
  require(p.cache_entries == 0 || p.page_rows > 0 || p.indexed != 0 ||
              p.cache_entries >= (p.sequence_count > 0 ? p.sequence_count : p.b),
          "the cache has fewer slots than sequences");
  check_sequences(p);
  check_copyable({"k_new", p.b, p.h_k, p.new_keys, p.d, p.k_new});
  if (p.v_new.column == 1) check_copyable({"v_new", p.b, p.h_k, p.new_keys, p.d_v, p.v_new});
}

uint32_t features_with_prelude(const Instance& instance) {
  constexpr uint32_t kAdded = FMHA_FEATURE_APPEND | FMHA_FEATURE_V_COLUMNS;
  return instance.features | (instance.family->direction == FMHA_FORWARD ? kAdded : 0);
}

// No instance reads the columns of a cache.
Remainder::Remainder(const Instance& instance, const fmha_problem& whole)
    : Remainder(whole, (instance.features & FMHA_FEATURE_V_COLUMNS) != 0 &&
                           whole.cache_entries == 0 && whole.fp8_kv == 0) {}

Remainder::Remainder(const fmha_problem& whole, bool reads_columns)
    : transposes_values(whole.direction == FMHA_FORWARD && whole.v.column != 1 && !reads_columns),
      problem_(whole) {
  fmha_problem& p = problem_;
  if (p.rotary_dim > 0) p.q = {p.s * p.h * p.d, p.d, p.h * p.d, 1};
  p.new_keys = p.rotary_dim = p.uneven_new_keys = 0;
  if (!transposes_values) return;
  // With K's order of axes, so that a key has the same row in both.
  p.v = dense(p.h_k, p.page_rows > 0 ? p.page_rows : p.s_k, p.d_v);
  if (p.k.head < p.k.row) p.v = {p.v.batch, p.d_v, p.h_k * p.d_v, 1};
}

}  // namespace fmha::kernels::cache
