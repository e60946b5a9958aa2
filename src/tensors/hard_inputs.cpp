#include "tensors/hard_inputs.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "problem/magnitudes.hpp"
#include "problem/masked_bias.hpp"
#include "tensors/edges.hpp"
#include "tensors/mixed_inputs.hpp"

namespace fmha {
namespace {

constexpr double kNoise = 0.1;
constexpr std::size_t kRampDigits = 3;

// Writes a row's leading channels and returns their count. Keys hold numbers up to 1, and the
// product of a query's channels with them is the scaled score.
using Channels = std::function<std::size_t(const Place&, std::span<float>)>;

double ramp_slope(std::int64_t keys) {
  return std::min(0.25, kFarScore / static_cast<double>(std::max<std::int64_t>(keys, 1)));
}

double ramp_span(const Place& place) {
  return static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(place.keys)));
}

std::size_t write_ramp_query(const Place& place, std::span<float> channels) {
  std::fill_n(channels.begin(), kRampDigits, ramp_slope(place.keys) * ramp_span(place));
  return kRampDigits;
}

// One channel of bf16 has too few values, so each takes 8 bits of the index.
std::size_t write_ramp_key(const Place& place, std::span<float> channels) {
  double rest = static_cast<double>(place.index) / ramp_span(place);
  double unit = 1;
  for (float& digit : channels.first(kRampDigits)) {
    unit /= 256;
    digit = static_cast<float>(std::floor(rest / unit) * unit);
    rest -= digit;
  }
  return kRampDigits;
}

// In 8 bits each channel takes one bit of the index. Its value in Q is half that of the channel
// before it, so under any scale all round alike.
std::span<float> ramp_bits(const Place& place, std::span<float> channels) {
  constexpr std::size_t kMostBits = 13;
  const auto bits = static_cast<std::size_t>(std::ilogb(ramp_span(place)));
  return channels.first(std::min({bits, kMostBits, channels.size()}));
}

std::size_t write_binary_ramp_query(const Place& place, std::span<float> channels) {
  const std::span<float> bits = ramp_bits(place, channels);
  double worth = ramp_slope(place.keys) * ramp_span(place);
  for (float& bit : bits) bit = static_cast<float>(worth /= 2);
  return bits.size();
}

std::size_t write_binary_ramp_key(const Place& place, std::span<float> channels) {
  const std::span<float> bits = ramp_bits(place, channels);
  auto worth = static_cast<std::int64_t>(ramp_span(place));
  for (float& bit : bits) bit = (place.index & (worth /= 2)) != 0 ? 1 : 0;
  return bits.size();
}

Channels constant(double value) {
  return [value](const Place&, std::span<float> channels) {
    channels[0] = static_cast<float>(value);
    return 1;
  };
}

// By the number of keys.
std::map<std::int64_t, EdgeCode> edge_codes(const Problem& p) {
  std::map<std::int64_t, EdgeCode> codes;
  codes.try_emplace(p.s_k, p.mask, p.s_k, p.d);
  for (const std::int64_t keys : p.seqlens_k) codes.try_emplace(keys, p.mask, keys, p.d);
  return codes;
}

// Where the visible keys are no band, the queries take the edges of their ranges in turn.
Reach edge_of(const Problem& p, const Place& query) {
  KeyRanges seen;
  if (leaves_band(p) || p.mask.sink_keys > 0) find_visible_keys(p, query, seen);
  if (seen.empty()) return reach_of(p.mask, query);
  const std::int64_t turn = query.index + query.head;
  const KeyRange range = seen[turn / 2 % seen.size()];
  return turn % 2 == 0 ? Reach{-kMaxSize, range.end - 1} : Reach{range.first, kMaxSize};
}

Channels query_channels(const Problem& p) {
  if (p.init == Init::kRamp) return has_8_bit_keys(p) ? write_binary_ramp_query : write_ramp_query;
  if (p.init != Init::kEdges) return constant(p.init == Init::kLow ? -p.low_depth : kFarScore);
  return [codes = edge_codes(p), &p](const Place& place, std::span<float> channels) {
    return codes.at(place.keys).write_query(edge_of(p, place), channels);
  };
}

Channels key_channels(const Problem& p) {
  if (p.init == Init::kRamp) return has_8_bit_keys(p) ? write_binary_ramp_key : write_ramp_key;
  if (p.init != Init::kEdges) return constant(1);
  return [codes = edge_codes(p)](const Place& place, std::span<float> channels) {
    return codes.at(place.keys).write_key(place.index, channels);
  };
}

// Of the other channels, which must not drown the scores' pattern under any scale.
float noise_of(const Problem& p) {
  const std::int64_t keys = p.seqlens_k.empty() ? p.s_k : std::ranges::max(p.seqlens_k);
  const double score_deviation = p.init == Init::kRamp ? ramp_slope(keys) : 0.25;
  const double per_variance = std::abs(softmax_scale(p)) * std::sqrt(p.d);
  return static_cast<float>(std::min(kNoise, std::sqrt(score_deviation / per_variance)));
}

Source with_channels(const Problem& p, Source source, Places places, Channels write, double size) {
  source.factor = noise_of(p);
  source.edit = [places = std::move(places), write = std::move(write), size](
                    std::int64_t row, std::span<float> values) {
    for (float& value : values.first(write(places(row), values))) {
      value = static_cast<float>(value * size);
    }
  };
  return source;
}

}  // namespace

Source query_source(const Problem& p, Source plain) {
  if (is_mixed(p.init)) return mixed_queries(p, std::move(plain));
  if (!dictates_scores(p.init)) return plain;
  return with_channels(p, std::move(plain), {p, Places::Axis::kQueries, p.h}, query_channels(p),
                       1 / (softmax_scale(p) * key_magnitude(p)));
}

Source key_source(const Problem& p, Source plain) {
  if (is_mixed(p.init)) return mixed_keys(p, std::move(plain));
  if (!dictates_scores(p.init)) return plain;
  return with_channels(p, std::move(plain), {p, Places::Axis::kKeys, p.h_k}, key_channels(p),
                       key_magnitude(p));
}

Source value_source(const Problem& p, Source plain) {
  return is_mixed(p.init) ? mixed_values(p, std::move(plain)) : plain;
}

Source bias_source(const Problem& p, Source plain) {
  if (dictates_scores(p.init)) plain.factor = static_cast<float>(kNoise);
  if (!MaskedBias::applies_to(p)) return plain;
  plain.edit = [bias = MaskedBias(p)](std::int64_t row, std::span<float> values) {
    std::fill_n(values.begin(), std::min(bias.hidden_columns(row), std::ssize(values)), -INFINITY);
  };
  return plain;
}

// dO shrinks where the gradients would otherwise overflow fp16.
Source gradient_source(const Problem& p, Source plain) {
  if (is_mixed(p.init)) return mixed_gradients(p, std::move(plain));
  if (p.init == Init::kFp8Range && !is_8_bit(p.prec)) plain.fp8_limit = 1 / kLargestE4m3;
  if (!dictates_scores(p.init) || p.prec != Precision::kFp16) return plain;
  // At worst one key gathers the gradients of all queries of its group of heads.
  constexpr double kLargestDeviation = 0x1p12;
  const std::int64_t rows = p.seqlens_q.empty() ? p.s : std::ranges::max(p.seqlens_q);
  const std::int64_t group = p.h / p.h_k;
  // A V that lies in K has the channels that dictate the scores.
  const double energy = static_cast<double>(p.d_v) * (p.v_in_k ? std::pow(key_magnitude(p), 2) : 1);
  const double terms = static_cast<double>(rows * group) * energy;
  const double deviation = std::abs(softmax_scale(p)) * key_magnitude(p) * std::sqrt(terms);
  if (deviation > kLargestDeviation)
    plain.factor = static_cast<float>(kLargestDeviation / deviation);
  return plain;
}

}  // namespace fmha
