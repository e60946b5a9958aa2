#include "problem/precision.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "problem/bounds.hpp"
#include "problem/text.hpp"

namespace fmha {

std::optional<std::string> why_precisions_clash(const Problem& problem) {
  const Problem& p = problem;
  if (p.kv_prec && !has_fp8_kv(p)) {
    return fmt::format(
        "-kv_prec={} does not go with -prec={}: K and V have the type of Q, or are fp8 under fp16 "
        "or bf16; leave -kv_prec out",
        to_text(*p.kv_prec), to_text(p.prec));
  }
  if (p.scaling == Scaling::kTensor) return std::nullopt;
  if (!has_8_bit_keys(p)) {
    return fmt::format(
        "-qscale={} scales 8-bit tensors, and -prec={} has none; add -kv_prec=fp8, or use an 8-bit "
        "-prec or -qscale=pt",
        to_text(p.scaling), to_text(p.prec));
  }
  if (p.scaling == Scaling::kPage) {
    if (p.page_block_size > 0) return std::nullopt;
    return "-qscale=kvbs gives each page a scale, and there are no pages; add -page_block_size, or "
           "use -qscale=bs";
  }
  if (p.shared_prefix > 0) {
    return fmt::format(
        "-qscale={} gives each sequence scales of its own, and the pages of -shared_prefix={} have "
        "only one value; use -qscale=pt or kvbs",
        to_text(p.scaling), p.shared_prefix);
  }
  const LengthBounds bounds = length_bounds(p);
  const std::int64_t blocks = std::max(bounds.queries, bounds.keys) / rows_per_scale(p) + 1;
  const double scales = static_cast<double>(p.b * p.h) * static_cast<double>(blocks);
  if (scales < 0x1p56) return std::nullopt;
  return fmt::format("-qscale={} overflows: it needs {:.3g} scales; use smaller sizes and bounds",
                     to_text(p.scaling), scales);
}

}  // namespace fmha
