#include "reference/sizes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>

#include "reference/eight_bit/short_sum.hpp"
#include "reference/layout.hpp"

namespace fmha::reference {
namespace {

constexpr std::string_view kTooLarge = "a tensor may have at most 2^62 elements";

template <class... Sizes>
double product(Sizes... sizes) {
  return (static_cast<double>(sizes) * ...);
}

// Empty axes count as 1, so that no partial product of the sizes can overflow either.
template <class... Sizes>
bool addressable(Sizes... sizes) {
  return product(std::max<Index>(sizes, 1)...) <= 0x1p62;
}

void require(const Attention& a, bool holds, std::string_view rule) {
  if (holds) return;
  throw std::invalid_argument(
      fmt::format("reference: {} (b={} h={} h_k={} s={} s_k={} d={} d_v={} scale={})", rule, a.b,
                  a.h, a.h_k, a.s, a.s_k, a.d, a.d_v, a.scale));
}

bool lies_within(Index first, Index count, Index extent) {
  return first >= 0 && count >= 0 && count <= extent - first;
}

double sequence_count(const Attention& a) {
  return a.sequences.empty() ? product(a.b) : product(a.sequences.size());
}

void check_mask(const Attention& a) {
  using Kind = Pattern::Kind;
  const Pattern& x = a.pattern;
  require(a, a.sink_keys >= 0 && a.chunk >= 0, "sink keys and the chunk may not be negative");
  const bool uses_b = x.kind == Kind::kAnswers || x.kind == Kind::kNeighbours;
  const bool divides_by_a = x.kind == Kind::kNeighbours || x.kind == Kind::kBlocks;
  require(a, x.a >= (divides_by_a ? 1 : 0) && x.b >= (uses_b ? 1 : 0),
          "the pattern's sizes must be positive");
  require(a, std::min({x.batch_stride, x.head_stride, x.row_stride, x.rows, x.columns}) >= 0,
          "the pattern's strides and extents may not be negative");
  const Lists& lists = a.lists;
  require(a, std::min({lists.length, lists.batch_stride, lists.head_stride, lists.row_stride}) >= 0,
          "the lists' length and strides may not be negative");
  check_matrix(a, lists.length);
}

void check_features(const Attention& a) {
  Index longest_keys = a.sequences.empty() ? a.s_k : 0;
  for (const Sequence& x : a.sequences) {
    require(a,
            lies_within(x.batch, 1, a.b) && lies_within(x.first_query, x.queries, a.s) &&
                lies_within(x.first_key, x.keys, a.s_k),
            "every sequence must lie within the tensors");
    longest_keys = std::max(longest_keys, x.keys);
  }
  require(a, std::isfinite(a.soft_cap) && a.soft_cap >= 0,
          "the soft cap must be finite and not negative");
  require(a, a.drop_256ths >= 0 && a.drop_256ths <= 255, "dropout must be 0 to 255 256ths");
  require(a, !a.v_in_k || a.d_v <= a.d, "a V that lies in K cannot be wider than it");
  require(a, a.has_bias || !a.wants_dbias, "dbias needs an elementwise bias");
  if (a.has_bias) {
    require(a, a.bias_columns >= longest_keys, "the bias needs a column for every key");
    check_matrix(a, a.bias_columns);
  }
  const double slopes = product(a.slopes.size());
  require(a, slopes == 0 || slopes == product(a.h) || slopes == product(sequence_count(a), a.h),
          "ALiBi needs one slope per head, or one per sequence and head");
  require(a, (a.sinks.empty() && !a.wants_dsinks) || std::ssize(a.sinks) == a.h,
          "sinks and dsinks need one logit per head");
  require(a, std::ranges::all_of(a.sinks, [](float z) { return z < HUGE_VALF; }),
          "a sink must be finite or -inf");
}

void check_quantisation(const Attention& a) {
  const Quantisation& x = a.quantisation;
  const bool has_codes = x.inputs != Narrow::kNone || x.narrow_keys;
  for (const Input* input : {&a.q, &a.k, &a.v}) {
    require(a, input->factors.data == nullptr || (x.has_factors && has_codes),
            "factors need 8-bit inputs, and has_factors");
  }
  if (!has_codes) return;
  require(a, a.element == Element::kBf16 || x.inputs == Narrow::kNone,
          "8-bit inputs must come as bf16");
  for (const double scale : {x.q, x.k, x.v, x.o, x.d_o}) {
    require(a, scale >= FLT_TRUE_MIN && scale <= FLT_MAX,
            "a tensor's scale must be a positive float");
  }
  require(a, x.weight_range == 0 || x.weight_range >= 1,
          "the weights' range must be 0 or at least 1");
  require(a, std::isfinite(x.ds_range) && x.ds_range >= 0,
          "dS's range must be finite and not negative");
}

}  // namespace

void check_sizes(const Attention& a) {
  require(a, std::min({a.b, a.h, a.h_k, a.s, a.s_k, a.d, a.d_v}) >= 0, "no size may be negative");
  require(a, a.h_k > 0 ? a.h % a.h_k == 0 : a.h == 0, "h_k must divide h");
  require(a, std::isfinite(a.scale), "the scale must be finite");
  const Index columns = std::max(a.d, a.d_v);
  check_matrix(a, columns);
  require(a, addressable(a.b, a.h_k, a.s_k, columns), kTooLarge);
  check_mask(a);
  check_features(a);
  check_quantisation(a);
}

void check_matrix(const Attention& a, Index columns) {
  require(a, addressable(a.b, a.h, a.s, columns), kTooLarge);
}

double pattern_bytes(const Attention& a) {
  const Pattern& x = a.pattern;
  const double entries = x.kind == Pattern::Kind::kElements ? product(a.b) : sequence_count(a);
  if (x.kind < Pattern::Kind::kTree || product(entries, a.h, x.rows, x.columns) == 0) return 0;
  return product(entries - 1, x.batch_stride) + product(a.h - 1, x.head_stride) +
         product(x.rows - 1, x.row_stride) + product(x.columns);
}

double profile_bytes(const Attention& a) {
  const double profiles = a.quantisation.inputs == Narrow::kNone ? 0 : sizeof(RowProfiles);
  return profiles + (a.quantisation.has_factors ? 2.0 * sizeof(float) : 0);
}

double list_bytes(const Attention& a) {
  if (a.lists.length == 0) return 0;
  return product(a.s) * (product(std::min(a.lists.length, a.s_k)) + 1) * sizeof(std::int32_t);
}

double common_host_bytes(const Attention& a, Passes passes) {
  constexpr double kExpected = sizeof(double) + sizeof(float);
  const double queries = product(a.b, a.h, a.s);
  const double keys = product(a.b, a.h_k, a.s_k);
  // Strips have 32 rows or more, but for each sequence's last, and sorting them takes a copy.
  const double rows = product(a.b) * (product(a.s) + product(a.s_k));
  const double strips = rows / 32 + std::min(rows, product(a.b) + product(a.sequences.size()));
  const double forward = queries * ((product(a.d_v) + 6) * kExpected) +
                         keys * (sizeof(KeyFacts) + 2 * sizeof(double)) + rows +
                         strips * 3 * sizeof(Strip) + (queries + keys) * profile_bytes(a) +
                         product(a.b, a.h_k) * list_bytes(a);
  if (passes == Passes::kForward) return forward;
  const double columns = product(a.d) + (a.wants_dbias ? product(a.bias_columns) : 0);
  const double scattered = a.lists.length > 0 ? sizeof(float) : 0;
  return forward + queries * (columns * kExpected + sizeof(QueryFacts) + sizeof(LostDs)) +
         keys * (product(a.d) + product(a.d_v)) * (kExpected + scattered);
}

std::int64_t saturate(double bytes) {
  return bytes < 0x1p63 ? static_cast<std::int64_t>(bytes) : INT64_MAX;
}

}  // namespace fmha::reference
