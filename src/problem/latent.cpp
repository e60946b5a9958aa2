#include "problem/latent.hpp"

#include <fmt/core.h>

#include "problem/mask_rules.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

using Fault = std::optional<std::string>;

Fault shared_values_fault(const Problem& p) {
  if (p.d_v > p.d) {
    return fmt::format(
        "-v_in_k=1 takes V from the first columns of K, and -d_v={} is more than -d={}; use a -d_v "
        "of at most {}",
        p.d_v, p.d, p.d);
  }
  if (!p.v_by_columns && p.qkv_packed == Packing::kNone) return std::nullopt;
  return fmt::format(
      "-v_in_k=1 leaves V no tensor of its own, which -{} needs; leave one of them out",
      p.v_by_columns ? "vlayout=c" : "qkv_packed=" + to_text(p.qkv_packed));
}

Fault latent_cache_fault(const Problem& p) {
  if (!p.v_in_k || p.d != LatentRow::kColumns || p.d_v != LatentRow::kCodes ||
      p.prec != Precision::kBf16) {
    return fmt::format(
        "-kv_prec={} is a cache of {} bytes a key, which does not hold -d={} -d_v={} -v_in_k={:d} "
        "-prec={}; use -d={} -d_v={} -v_in_k=1 -prec=bf16, or -kv_prec=fp8",
        kLatentPrecision, LatentRow::kBytes, p.d, p.d_v, p.v_in_k, to_text(p.prec),
        LatentRow::kColumns, LatentRow::kCodes);
  }
  if (p.s_knew == 0 && p.scaling == Scaling::kTensor) return std::nullopt;
  return fmt::format(
      "-kv_prec={} has scales of its own in each row, chosen by whoever wrote it, and so takes no "
      "-{}; leave that out, or use -kv_prec=fp8",
      kLatentPrecision, p.s_knew != 0 ? "s_knew" : "qscale=" + to_text(p.scaling));
}

Fault lists_fault(const Problem& p) {
  if (p.b > kMaxSequences) {
    return fmt::format("-b={} is too many sequences with -topk={}; use at most {}", p.b, p.topk,
                       kMaxSequences);
  }
  const Extents extents = extents_of(p);
  const double lists = static_cast<double>(extents.b * p.h_k) * static_cast<double>(extents.s);
  const double entries = lists * static_cast<double>(p.topk);
  if (lists <= kMostCountedQueries && entries <= kMostListEntries) return std::nullopt;
  return fmt::format(
      "-topk={} needs {:.0f} lists of {:.0f} indices together, and the limits are {:.0f} and "
      "{:.0f}; use a smaller -topk, -s, -b or -h_k",
      p.topk, lists, entries, kMostCountedQueries, kMostListEntries);
}

}  // namespace

std::optional<std::string> why_latent_clashes(const Problem& problem) {
  Fault fault = problem.fp8_latent ? latent_cache_fault(problem) : Fault();
  if (!fault && problem.v_in_k) fault = shared_values_fault(problem);
  if (!fault && problem.topk > 0) fault = lists_fault(problem);
  return fault;
}

}  // namespace fmha
