#include "cache/remainder.hpp"

#include <algorithm>

#include "runtime/family.hpp"
#include "runtime/shapes.hpp"
#include "schedule/bounds.hpp"

namespace fmha::kernels::cache {
namespace {

void require(bool condition, const char* rule) {
  if (!condition) throw Unsupported(rule);
}

bool needs_gathering(const Instance& instance, const fmha_problem& p) {
  const auto lacks = [&](fmha_feature feature) { return (instance.features & feature) == 0; };
  return p.direction == FMHA_FORWARD && ((p.cache_entries > 0 && lacks(FMHA_FEATURE_CACHE)) ||
                                         (p.v.column != 1 && lacks(FMHA_FEATURE_V_COLUMNS)));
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
  constexpr uint32_t kAdded = FMHA_FEATURE_CACHE | FMHA_FEATURE_APPEND | FMHA_FEATURE_V_COLUMNS;
  return instance.features | (instance.family->direction == FMHA_FORWARD ? kAdded : 0);
}

Remainder::Remainder(const Instance& instance, const fmha_problem& whole)
    : Remainder(whole, needs_gathering(instance, whole),
                whole.fp8_kv != 0 && (instance.features & FMHA_FEATURE_CACHE) == 0) {}

Remainder::Remainder(const fmha_problem& whole, bool gathers, bool widens)
    : gathers_values(gathers || widens),
      gathers_keys(widens || (gathers && whole.cache_entries > 0)),
      widens_keys(widens),
      problem_(whole) {
  fmha_problem& p = problem_;
  if (p.rotary_dim > 0) p.q = {p.s * p.h * p.d, p.d, p.h * p.d, 1};
  p.new_keys = p.rotary_dim = p.uneven_new_keys = 0;
  if (widens) p.fp8_kv = 0;
  const bool packs = gathers_keys && p.sequence_count > 0;
  if (packs) {
    if (p.max_keys == 0) p.max_keys = p.s_k;
    p.s_k = p.max_total_keys = schedule::Bounds(whole).keys.total;
  }
  if (gathers_keys) {
    p.cache_entries = p.page_rows = p.indexed = 0;
    p.k = dense(p.h_k, p.s_k, p.d);
  }
  if (gathers_values) p.v = dense(p.h_k, p.s_k, p.d_v);
  if (packs) p.k.batch = p.v.batch = 0;
}

const char* Remainder::refusal() const {
  if (gathers_keys && problem_.scaling == FMHA_PER_PAGE)
    return "scales per page need V by rows, and a kernel that reads pages where they lie";
  return problem_.s_k > kMaxLength
             ? "the sequences of a cache may have at most 10^9 keys together; set max_total_keys"
             : nullptr;
}

}  // namespace fmha::kernels::cache
