#include "dispatch/checks.hpp"

#include <algorithm>
#include <span>

#include "cache/remainder.hpp"
#include "runtime/plan.hpp"
#include "schedule/host_lengths.hpp"
#include "variant/features.hpp"
#include "variant/mask.hpp"

namespace fmha::kernels {
namespace {

void check_shape(const fmha_problem& p) {
  if (p.b < 0 || p.h < 1 || p.h_k < 1 || p.h % p.h_k != 0 || p.s < 0 || p.s_k < 0 ||
      p.sequence_count < 0) {
    throw Unsupported("sizes must not be negative, and h_k must divide h");
  }
  if (p.drop_256ths < 0 || p.drop_256ths > 255)
    throw Unsupported("drop_256ths must be from 0 to 255");
  if (p.write_dsinks != 0 && p.has_sinks == 0) throw Unsupported("write_dsinks needs has_sinks");
  if (p.device_lengths != 0) {
    if (p.sequences != nullptr || p.sequence_count < 1 || p.b < 1)
      throw Unsupported(
          "device_lengths needs a sequence_count and a b of at least 1, and no sequences");
    if (std::min({p.max_queries, p.max_keys, p.max_total_keys}) < 0)
      throw Unsupported("max_queries, max_keys and max_total_keys must not be negative");
    return;
  }
  if (p.sequence_count > 0 && p.sequences == nullptr)
    throw Unsupported("a sequence_count needs sequences, or device_lengths");
  const auto within = [](int64_t first, int64_t count, int64_t end) {
    return first >= 0 && count >= 0 && count <= end - first;
  };
  for (const fmha_sequence& one : std::span(p.sequences, p.sequence_count)) {
    if (!within(one.batch, 1, p.b) || !within(one.first_query, one.queries, p.s) ||
        !within(one.first_key, one.keys, p.s_k)) {
      throw Unsupported("a sequence lies outside the tensors");
    }
  }
}

void check_scaling(const fmha_problem& p) {
  if (p.fp8_kv != 0 && backends::is_fp8(p.input_type))
    throw Unsupported("fp8_kv needs a 16-bit input_type; 8-bit inputs have an 8-bit cache anyway");
  if (p.scaling == FMHA_PER_TENSOR) return;
  if (p.scaling != FMHA_PER_HEAD && p.scaling != FMHA_PER_BLOCK && p.scaling != FMHA_PER_PAGE)
    throw Unsupported("scaling must be an fmha_scaling");
  if (!backends::is_fp8(backends::key_type(p)))
    throw Unsupported("scaling needs 8-bit inputs, or fp8_kv");
  if (p.scaling == FMHA_PER_PAGE && p.page_rows == 0)
    throw Unsupported("scaling per page needs page_rows");
  for (const fmha_strides& strides : {p.q_scale, p.k_scale, p.v_scale}) {
    if (std::min({strides.batch, strides.head, strides.row}) < 0)
      throw Unsupported("q_scale, k_scale and v_scale must not be negative");
  }
}

void check_serving(const fmha_problem& p) {
  if (p.direction != FMHA_FORWARD &&
      (p.fp8_kv != 0 || p.fp32_output != 0 || p.scaling != FMHA_PER_TENSOR ||
       p.uneven_new_keys != 0 || p.shared_keys != 0 || p.batch_invariant != 0)) {
    throw Unsupported(
        "backward takes no fp8_kv, fp32_output, scaling, uneven_new_keys, shared_keys or "
        "batch_invariant");
  }
  check_scaling(p);
  if (p.shared_keys < 0 || p.shared_keys > p.s_k)
    throw Unsupported("shared_keys must be from 0 to s_k");
  if (p.shared_keys > 0 && p.page_rows == 0) throw Unsupported("shared_keys needs page_rows");
  if (p.batch_invariant != 0 && p.drop_256ths != 0)
    throw Unsupported("batch_invariant takes no dropout, whose mask follows the batch");
  if (p.new_keys > kMaxLength) throw Unsupported("new_keys must be at most 10^9");
  if (schedule::has_host_counts(p) && p.new_key_counts == nullptr)
    throw Unsupported("uneven_new_keys needs new_key_counts, or device_lengths");
}

void check_pattern(const fmha_problem& p) {
  if (p.sink_keys < 0 || p.chunk < 0) throw Unsupported("sink_keys and chunk must not be negative");
  if (p.pattern == FMHA_NO_PATTERN) return;
  if (p.pattern < FMHA_NO_PATTERN || p.pattern > FMHA_ELEMENT_MASK)
    throw Unsupported("pattern must be an fmha_pattern");
  const bool has_two = p.pattern == FMHA_ANSWERS || p.pattern == FMHA_NEIGHBOURS;
  const bool has_one = has_two || p.pattern == FMHA_PREFIX || p.pattern == FMHA_BLOCK_MASK;
  const int64_t least = p.pattern == FMHA_PREFIX || p.pattern == FMHA_ANSWERS ? 0 : 1;
  if ((has_one && p.pattern_sizes[0] < least) || (has_two && p.pattern_sizes[1] < 1))
    throw Unsupported("the pattern_sizes that this pattern uses must be positive");
  if (p.pattern == FMHA_NEIGHBOURS && p.pattern_sizes[1] % 2 == 0)
    throw Unsupported("the side of FMHA_NEIGHBOURS' square must be odd");
  if (p.pattern == FMHA_ANSWERS && has_sink_keys(p))
    throw Unsupported("FMHA_ANSWERS takes no sink_keys");
  if (!reads_tensor(p.pattern)) return;
  if (std::min({p.mask.batch, p.mask.head, p.mask.row, p.mask_rows, p.mask_columns}) < 0 ||
      (p.mask.column != 1 && p.mask_columns > 1)) {
    throw Unsupported("the mask needs contiguous rows, and no negative stride or extent");
  }
}

}  // namespace

void check_problem(const fmha_problem& problem) {
  check_shape(problem);
  check_serving(problem);
  check_pattern(problem);
  if (const char* const reason = latent_contradiction(problem)) throw Unsupported(reason);
  cache::check_description(problem);
}

}  // namespace fmha::kernels
