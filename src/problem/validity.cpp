#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "problem/bounds.hpp"
#include "problem/cache.hpp"
#include "problem/latent.hpp"
#include "problem/lengths.hpp"
#include "problem/magnitudes.hpp"
#include "problem/mask_rules.hpp"
#include "problem/precision.hpp"
#include "problem/problem.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

// At most the dozen divisors of `h` that lie nearest to `h_k`.
std::vector<std::string> divisors_near(std::int64_t h, std::int64_t h_k) {
  constexpr std::size_t kMostShown = 12;
  std::set<std::int64_t> divisors;
  for (std::int64_t n = 1; n * n <= h; ++n) {
    if (h % n == 0) divisors.insert({n, h / n});
  }
  while (divisors.size() > kMostShown) {
    const std::int64_t low = *divisors.begin();
    const std::int64_t high = *divisors.rbegin();
    divisors.erase(h_k - low > high - h_k ? low : high);
  }
  std::vector<std::string> words;
  words.reserve(divisors.size());
  for (const std::int64_t divisor : divisors) words.push_back(std::to_string(divisor));
  return words;
}

using Fault = std::optional<std::string>;

Fault size_fault(const Problem& p) {
  const struct {
    const char* flag;
    std::int64_t value, least;
  } sizes[] = {{"b", p.b, 1},
               {"h", p.h, 1},
               {"h_k", p.h_k, 1},
               {"s", p.s, 0},
               {"s_k", p.s_k, 0},
               {"d", p.d, 1},
               {"d_v", p.d_v, 1},
               {"chunk", p.chunk, 0},
               {"topk", p.topk, 0},
               {"num_splits", p.num_splits, 0},
               {"page_block_size", p.page_block_size, 0},
               {"shared_prefix", p.shared_prefix, 0},
               {"s_knew", p.s_knew, 0},
               {"rotary_dim", p.rotary_dim, 0}};
  for (const auto& [flag, value, least] : sizes) {
    if (value < least || value > kMaxSize) {
      return fmt::format("-{}={} is out of range; use {} to {}", flag, value, least, kMaxSize);
    }
  }
  if (p.h % p.h_k != 0) {
    return fmt::format("-h_k={} does not divide -h={}; use {}", p.h_k, p.h,
                       alternatives(divisors_near(p.h, p.h_k)));
  }
  return std::nullopt;
}

Fault feature_fault(const Problem& p) {
  if (!(p.p_drop >= 0 && p.p_drop < 1)) {
    return fmt::format("-p_drop={} is out of range; use at least 0 and less than 1", p.p_drop);
  }
  if (p.dbias && p.direction == Direction::kBackward && !is_elementwise(p.bias)) {
    return "-dbias=1 needs an elementwise bias; add -bias=e, e:1 or e:2, or leave -dbias out";
  }
  if (p.init == Init::kMaskedBias && !is_elementwise(p.bias)) {
    return fmt::format(
        "-init=masked-bias needs an elementwise bias, not -bias={}; use e, e:1 or e:2, or leave "
        "-bias out",
        to_text(p.bias));
  }
  return std::nullopt;
}

// The query rows of a problem, or its keys, and the flags that set them.
struct FlaggedSide {
  const char *size_flag, *effective_flag, *pad_flag;
  std::int64_t size;
  const std::vector<std::int64_t>&lengths, &pads;
};

Fault list_fault(const char* flag, const std::vector<std::int64_t>& list, std::int64_t b) {
  if (std::ssize(list) != b) {
    return fmt::format(
        "-{} lists {} lengths, but the batch has {} sequences; give -b and every list the same "
        "count",
        flag, list.size(), b);
  }
  const auto [least, most] = std::ranges::minmax(list);
  if (least >= 0 && most <= kMaxSize) return std::nullopt;
  return fmt::format("-{} has the length {}; use 0 to {}", flag, least < 0 ? least : most,
                     kMaxSize);
}

Fault side_fault(const Problem& p, const FlaggedSide& side) {
  const bool listed = p.group_mode || !side.lengths.empty();
  const char* const flag = p.group_mode ? side.size_flag : side.effective_flag;
  if (Fault fault = listed ? list_fault(flag, side.lengths, p.b) : Fault()) return fault;
  if (listed && !p.group_mode && std::ranges::max(side.lengths) > side.size) {
    return fmt::format("-{} has the length {}, more than -{}={}; use at most that", flag,
                       std::ranges::max(side.lengths), side.size_flag, side.size);
  }
  if (side.pads.empty()) return std::nullopt;
  if (Fault fault = list_fault(side.pad_flag, side.pads, p.b)) return fault;
  for (std::size_t n = 0; n < side.pads.size(); ++n) {
    const std::int64_t length = p.group_mode ? side.lengths[n] : side.size;
    if (side.pads[n] >= length) continue;
    return fmt::format(
        "-{} gives sequence {} only {} rows, and -{} gives it {}; a pad includes its sequence, so "
        "use at least {}",
        side.pad_flag, n, side.pads[n], side.size_flag, length, length);
  }
  return std::nullopt;
}

Fault packing_fault(const Problem& p) {
  if (p.qkv_packed == Packing::kNone) return std::nullopt;
  if (p.v_by_columns) {
    return fmt::format(
        "-qkv_packed={} puts a row of V beside a row of K, and -vlayout=c has V by columns; leave "
        "one of them out",
        to_text(p.qkv_packed));
  }
  if (p.qkv_packed == Packing::kKv) return std::nullopt;
  if (has_pages_or_slots(p) || p.s_knew > 0 || has_fp8_kv(p)) {
    return "-qkv_packed=qkv puts Q beside K and V, but those are a KV cache here; use "
           "-qkv_packed=kv";
  }
  const Extents extents = extents_of(p);
  if (extents.s == extents.s_k) return std::nullopt;
  return fmt::format(
      "-qkv_packed=qkv needs as many rows of Q as of K, and there are {} and {}; use "
      "-qkv_packed=kv, "
      "or leave out -s_k and give both the same pads",
      extents.s, extents.s_k);
}

Fault overflow_fault(const Problem& p) {
  const Extents extents = extents_of(p);
  const char* const longer = extents.s_k > extents.s ? "s_k" : "s";
  const std::int64_t rows = std::max(extents.s, extents.s_k);
  if (rows > kMaxSize) {
    return fmt::format("the sequences of -{} take {} rows together; use at most {}", longer, rows,
                       kMaxSize);
  }
  // An empty tensor still has strides, so a length of 0 counts as 1.
  const auto elements = [&](std::int64_t height, std::int64_t width) {
    return static_cast<double>(extents.b * p.h) *
           static_cast<double>(std::max<std::int64_t>(height, 1) * width);
  };
  const std::int64_t columns = std::max(p.d, p.d_v);
  if (elements(rows, columns) >= 0x1p56) {
    return fmt::format(
        "-b={} -h={} -{}={} -{}={} overflow: a tensor needs {:.3g} bytes, more than any memory; "
        "use smaller sizes",
        p.b, p.h, longer, rows, p.d_v > p.d ? "d_v" : "d", columns, 2 * elements(rows, columns));
  }
  if (is_elementwise(p.bias) && elements(extents.s, extents.longest_keys) >= 0x1p56) {
    return fmt::format("-bias overflows on -b={} -h={} -s={} -s_k={}; use smaller sizes", p.b, p.h,
                       p.s, p.s_k);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> why_invalid(const Problem& problem) {
  const Problem& p = problem;
  Fault fault = size_fault(p);
  if (!fault) fault = feature_fault(p);
  if (!fault) fault = why_lists_clash(p);
  if (!fault) fault = side_fault(p, {"s", "q_eff_lens", "s_qpad", p.s, p.seqlens_q, p.s_qpad});
  if (!fault) fault = side_fault(p, {"s_k", "kv_eff_lens", "s_kpad", p.s_k, p.seqlens_k, p.s_kpad});
  if (!fault && !p.seqlens_knew.empty()) fault = list_fault("s_knew", p.seqlens_knew, p.b);
  if (!fault) fault = why_bounds_clash(p);
  if (!fault) fault = why_cache_clashes(p);
  if (!fault) fault = why_latent_clashes(p);
  if (!fault) fault = why_precisions_clash(p);
  if (!fault) fault = packing_fault(p);
  if (!fault) fault = why_unrepresentable(p);
  if (!fault) fault = overflow_fault(p);
  return fault ? fault : why_mask_clashes(p);
}

std::optional<std::string> why_unsupported(const Problem& problem) {
  if (problem.lacks.empty()) return std::nullopt;
  return problem.lacks.front().message;
}

}  // namespace fmha
