#include "backends/cudnn/support.hpp"

#include <fmt/core.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <utility>

#include "backends/sequences.hpp"
#include "fmha/boundary.hpp"

namespace fmha::cudnn {
namespace {

using backends::Sequences;
using backends::Unsupported;

// cuDNN compares positions in a window as floats, which are exact this far.
constexpr std::int64_t kMaxLength = std::int64_t{1} << 24;
constexpr std::size_t kFirstWithEmptySequences = 92500;

std::int64_t shift_of(const fmha_problem& p, const fmha_sequence& sequence) {
  return p.mask_alignment == FMHA_BOTTOM_RIGHT ? sequence.keys - sequence.queries : 0;
}

// Where none are listed, the first stands for all.
std::int64_t distinct_sequences(const fmha_problem& p) {
  return p.sequence_count > 0 ? p.sequence_count : 1;
}

bool has_row_without_keys(const fmha_problem& p, const fmha_sequence& sequence) {
  const std::int64_t shift = shift_of(p, sequence);
  const bool first_is_blind = p.mask_right >= 0 && p.mask_right < -shift;
  const bool last_is_blind =
      p.mask_left >= 0 && p.mask_left < sequence.queries + shift - sequence.keys;
  return sequence.queries > 0 && (sequence.keys == 0 || first_is_blind || last_is_blind);
}

void check_options(const fmha_options& options) {
  if (options.kernel != nullptr) {
    throw Unsupported(fmt::format("cuDNN picks its own kernel, and cannot run {}", options.kernel));
  }
  if (options.sm_count > 0) {
    throw Unsupported(
        fmt::format("cuDNN's attention has no cap on SMs; drop -sm-count={}", options.sm_count));
  }
}

void check_cache(const fmha_problem& p) {
  if (p.num_splits > 0) {
    throw Unsupported(
        fmt::format("cuDNN splits the keys as it sees fit; drop -num_splits={}", p.num_splits));
  }
  if (p.new_keys > 0 || p.rotary_dim > 0) {
    throw Unsupported(
        "cuDNN's attention neither appends nor rotates; drop -s_knew and -rotary_dim");
  }
  if (p.indexed != 0 || (p.cache_entries > 0 && p.page_rows == 0)) {
    throw Unsupported("cuDNN's cache has pages but no slots; drop -cache_batch_idx");
  }
  if (const auto rows = static_cast<std::uint64_t>(p.page_rows);
      rows > 0 && !std::has_single_bit(rows)) {
    throw Unsupported(
        fmt::format("cuDNN's pages are powers of two, not -page_block_size={}; use {}", rows,
                    std::bit_floor(rows)));
  }
}

void check_serving(const fmha_problem& p) {
  const std::pair<bool, const char*> lacks[] = {
      {p.fp8_kv != 0, "-kv_prec=fp8"},
      {p.fp8_latent != 0, "-kv_prec=fp8_ds_mla"},
      {p.v_in_k != 0, "-v_in_k"},
      {p.topk != 0, "-topk"},
      {p.fp32_output != 0, "-prec=fp8fp32"},
      {p.scaling != FMHA_PER_TENSOR, "-qscale of ph, bs or kvbs"},
      {p.batch_invariant != 0, "-batch_invariant"}};
  for (const auto& [asked, flag] : lacks) {
    if (asked) throw Unsupported(fmt::format("the cudnn backend takes no {}; leave it out", flag));
  }
}

void check_mask(const fmha_problem& p) {
  if (p.pattern == FMHA_BLOCK_MASK) {
    throw Unsupported(
        "cuDNN has a block mask only in forward on sm_10x, and the cudnn backend does not use it; "
        "race -mask=blocks against -backend=py:flex");
  }
  const std::pair<bool, const char*> lacks[] = {{p.sink_keys > 0, "sink keys"},
                                                {p.chunk > 0, "-chunk"},
                                                {p.pattern != FMHA_NO_PATTERN, "other pattern"}};
  for (const auto& [asked, what] : lacks) {
    if (!asked) continue;
    throw Unsupported(fmt::format(
        "cuDNN's masks are diagonal bands, with no {}; race this against -backend=py:flex", what));
  }
}

// Given a score modifier, the 8-bit forward runs and computes something else. The 8-bit backward's
// options have no place for most features.
void check_narrow(const fmha_problem& p, const Sequences& sequences, const Platform& platform) {
  if (platform.sm_major < 9) {
    throw Unsupported("cuDNN's 8-bit attention needs sm_90 or newer; use -prec=fp16 or bf16");
  }
  const bool hopper = platform.sm_major == 9;
  if (hopper && p.output_type != p.input_type) {
    throw Unsupported("on sm_90 cuDNN's O has the type of its inputs; use -prec=fp8, not fp8bf16");
  }
  const bool backward = p.direction == FMHA_BACKWARD;
  const DiagonalBand band = diagonal_band(p);
  const bool is_plain_or_causal =
      !band.left_bound && band.right_bound.value_or(0) == 0 && !band.bottom_right;
  const std::pair<bool, const char*> lacks[] = {
      {p.bias_kind != FMHA_NO_BIAS, "-bias"},
      {p.soft_cap != 0, "-logits_soft_cap"},
      {hopper && !backward && sequences.most_queries() == 1, "-s=1 on sm_90"},
      {hopper && band.bottom_right && band.right_bound,
       "bottom-right -mask with unequal -s and -s_k on sm_90"},
      {backward && p.sequence_count > 0, "-mode=1, pads or effective lengths"},
      {backward && !is_plain_or_causal, "-mask but top-left causal"},
      {backward && p.deterministic != 0, "-deterministic"}};
  for (const auto& [asked, flags] : lacks) {
    if (!asked) continue;
    throw Unsupported(fmt::format("cuDNN's 8-bit {} takes no {}; use -prec=bf16",
                                  backward ? "backward" : "forward", flags));
  }
}

void check_tensors(const fmha_problem& p, const Sequences& sequences) {
  if (p.output_type != p.input_type && p.output_type != backends::wide_type(p.input_type)) {
    throw Unsupported("the cudnn backend writes O in the inputs' type, or in bf16 for 8 bits");
  }
  const std::int64_t s = sequences.most_queries();
  const std::int64_t s_k = sequences.most_keys();
  if (p.b < 1 || p.h < 1 || p.h_k < 1 || s < 1 || s_k < 2) {
    throw Unsupported(
        fmt::format("cuDNN needs at least one query and two keys, not -b={} -h={} -s={} -s_k={}",
                    sequences.size(), p.h, s, s_k));
  }
  if (s > kMaxLength || s_k > kMaxLength) {
    throw Unsupported(fmt::format("the cudnn backend takes lengths up to {}, not -s={} -s_k={}",
                                  kMaxLength, s, s_k));
  }
  if (p.v.column != 1) throw Unsupported("cuDNN reads V by rows only; drop -vlayout=c");
}

void check_sequences(const fmha_problem& p, const Sequences& sequences, const Platform& platform) {
  for (std::int64_t n = 0; n < distinct_sequences(p); ++n) {
    const fmha_sequence sequence = sequences[n];
    if (has_row_without_keys(p, sequence)) {
      throw Unsupported(fmt::format(
          "cuDNN needs every query to see a key, and this mask leaves some of -s={} with none of "
          "-s_k={}",
          sequence.queries, sequence.keys));
    }
    if (sequence.queries == 0 && platform.version < kFirstWithEmptySequences) {
      throw Unsupported(
          fmt::format("sequence {} has no queries, which needs cuDNN 9.25 or newer", n));
    }
    const bool is_entry = sequence.batch == n && sequence.first_query == 0;
    if (p.bias_kind == FMHA_ELEMENTWISE_BIAS && !is_entry) {
      throw Unsupported(
          "cuDNN has no bias for packed sequences; with -bias=e use -mode=0 and -q_eff_lens");
    }
  }
  const bool takes_packed_lse = platform.sm_major != 8 && platform.sm_major != 12;
  if (p.sequence_count > 0 && p.direction == FMHA_BACKWARD && !takes_packed_lse) {
    throw Unsupported(fmt::format(
        "on sm_{}x cuDNN's backward cannot read the LSE of sequences; drop -mode=1, pads and "
        "effective lengths",
        platform.sm_major));
  }
}

void check_alibi(const fmha_problem& p, const DiagonalBand& band) {
  if (p.mask_right != 0 || band.bottom_right) {
    throw Unsupported(
        "cuDNN's ALiBi is linear in j - i, which is -bias=a only under a top-left causal mask; "
        "use -mask=1 or -mask=t:L,0");
  }
  if (p.alibi_stride != 0) {
    throw Unsupported("cuDNN's ALiBi has one slope per head; use -bias=a, not -bias=a:1");
  }
}

void check_dbias(const fmha_problem& p) {
  if (p.soft_cap != 0) {
    throw Unsupported(
        "cuDNN takes dbias only directly before the scale, with no soft cap between; drop -dbias "
        "or -logits_soft_cap");
  }
  if ((p.bias.batch == 0 && p.b > 1) || (p.bias.head == 0 && p.h > 1)) {
    throw Unsupported(
        "cuDNN's dbias has the shape of the bias, and -dbias has a matrix per batch entry and "
        "head; use -bias=e:2");
  }
}

// The front end checks masks against other features only where no score modifier applies them.
void check_scores(const fmha_problem& p) {
  if (!(std::abs(p.scale) <= FLT_MAX)) {
    throw Unsupported(fmt::format("cuDNN takes a scale that fits fp32, not -scale={}", p.scale));
  }
  if (p.soft_cap != 0 && !(p.soft_cap >= FLT_MIN && p.soft_cap <= FLT_MAX)) {
    throw Unsupported(
        fmt::format("cuDNN takes a soft cap that fits fp32, not -logits_soft_cap={}", p.soft_cap));
  }
  if (p.write_dbias != 0) check_dbias(p);
  const DiagonalBand band = diagonal_band(p);
  if (p.bias_kind == FMHA_ALIBI) check_alibi(p, band);
  if (band.bottom_right && band.right_bound && (p.bias_kind != FMHA_NO_BIAS || p.drop_256ths > 0)) {
    throw Unsupported(
        "cuDNN takes no -bias or -p_drop under a bottom-right mask with unequal -s and -s_k; use a "
        "top-left mask");
  }
  if (band.left_bound && p.sequence_count == 0 && p.s > p.s_k) {
    throw Unsupported(fmt::format(
        "cuDNN takes a window only with no more queries than keys, not -s={} -s_k={}", p.s, p.s_k));
  }
}

}  // namespace

void check_support(const fmha_problem& problem, const fmha_options& options,
                   const Platform& platform) {
  check_options(options);
  check_cache(problem);
  check_serving(problem);
  check_mask(problem);
  const Sequences sequences(problem);
  check_tensors(problem, sequences);
  check_sequences(problem, sequences, platform);
  check_scores(problem);
  if (backends::is_fp8(problem.input_type)) check_narrow(problem, sequences, platform);
}

DiagonalBand diagonal_band(const fmha_problem& p) {
  const Sequences sequences(p);
  bool left_hides = false;
  bool right_hides = false;
  bool shifted = false;
  for (std::int64_t n = 0; n < distinct_sequences(p); ++n) {
    const fmha_sequence sequence = sequences[n];
    if (sequence.queries == 0) continue;
    const std::int64_t shift = shift_of(p, sequence);
    left_hides |= p.mask_left >= 0 && p.mask_left < sequence.queries - 1 + shift;
    right_hides |= p.mask_right >= 0 && p.mask_right < sequence.keys - 1 - shift;
    shifted |= shift != 0;
  }
  // ALiBi needs a causal mask even where that hides nothing.
  right_hides |= p.bias_kind == FMHA_ALIBI && p.mask_right == 0;

  DiagonalBand band;
  if (left_hides) band.left_bound = static_cast<int>(p.mask_left + 1);
  // A causal window keeps its right bound: older versions have no left bound without one.
  if (right_hides || (left_hides && p.mask_right == 0)) {
    band.right_bound = static_cast<int>(p.mask_right);
  }
  band.bottom_right = shifted && (left_hides || right_hides);
  return band;
}

std::size_t dbias_bytes_to_clear(const fmha_problem& p) {
  if (p.write_dbias == 0) return 0;
  const Sequences sequences(p);
  for (std::int64_t n = 0; n < distinct_sequences(p); ++n) {
    if (sequences[n].keys == p.bias_columns) continue;
    return sizeof(std::uint16_t) * p.b * p.h * p.s * p.bias_columns;
  }
  return 0;
}

}  // namespace fmha::cudnn
