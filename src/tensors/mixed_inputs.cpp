#include "tensors/mixed_inputs.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "problem/magnitudes.hpp"
#include "problem/precision.hpp"

namespace fmha {
namespace {

// Counted from the end of a row. A narrow head has only the first few.
enum Contour { kConstant, kSlope, kEdgeMark, kHeavyMark };

enum class Size { kUsual, kFar, kOverAllKeys };

struct RowKind {
  const char* name;
  double spread = 1;  // the deviation of the scores about their contour
  Contour contour = kConstant;
  double height = 0;  // of the contour: a scaled score, or a multiple of what `size` names
  Size size = Size::kUsual;
};

constexpr std::array<RowKind, kRowKinds + 2> kKinds = {{
    {"usual scores beside hard rows, on a V with a mean and outliers"},
    {"very negative scores", 1, kConstant, -kFarScore},
    {"large scores", 1, kConstant, kFarScore},
    {"a rising maximum", 1, kSlope, kFarScore},
    {"falling scores", 1, kSlope, -kFarScore},
    {"one heavy key", 1, kHeavyMark, 1, Size::kOverAllKeys},
    {"widely spread scores", 16},
    {"scores far below 0", 1, kConstant, -1, Size::kFar},
    {"scores far above 0", 1, kConstant, 1, Size::kFar},
    {"one key far above the rest", 1, kEdgeMark, 1, Size::kFar},
    {"a query of zeros", 0},
    {"an outlier in Q"},
    {"large gradients", 4},
    {"one heavy key for all rows", 0.125, kHeavyMark, 1, Size::kOverAllKeys},
    {"a single large score", 0.125, kHeavyMark, kFarScore},
}};
constexpr int kPlainKind = 0, kOutlierKind = 11, kGradientKind = 12;
constexpr int kHeavyKind = 13, kLoneKind = 14;  // of -init=heavy

constexpr double kOutlier = 32;
constexpr double kLargestInput = 0x1p15;

// Only a sequence's first rows hide the marked key, or have large gradients. More of those would
// drown the other rows' shares of dK and dV.
constexpr std::int64_t kFirstRows = 32;

// Past every usual stand-in for -inf, as far as an fp32 LSE or the sums of 8 bits can follow.
double far_height(const Problem& p) {
  const bool backward = p.direction == Direction::kBackward;
  const double past_cap = (p.init == Init::kMildMixed ? 50 : 100) * p.logits_soft_cap;
  if (p.init == Init::kMildMixed || (backward && is_8_bit(p.prec))) {
    return std::max(kFarScore, past_cap);
  }
  return std::max(backward || is_8_bit(p.prec) ? 15'000.0 : 60'000.0, past_cap);
}

// The other keys together keep some percent of the row, unless 8-bit weights could not hold that.
double heavy_height(const Problem& p, std::int64_t keys) {
  return is_8_bit(p.prec) ? 30 : std::log1p(keys) + 3.5;
}

double mean_of_values(const Problem& p) { return has_8_bit_keys(p) ? 4 : 16; }

// The sizes of the channels of Q and K.
class Magnitudes {
 public:
  explicit Magnitudes(const Problem& p)
      : problem_(p),
        scale_(softmax_scale(p)),
        patterns_(std::min(kPatternChannels, p.d / 2)),
        key_(std::clamp(key_magnitude(p), 4.0, 0x1p12)),
        noise_(std::clamp(1 / std::abs(scale_) / std::sqrt(p.d - patterns_), 0x1p-10, 0x1p6)) {}

  void write_key(const Place& place, std::span<float> row) const {
    const Place query{place.head, std::min(place.queries, kFirstRows) - 1, place.queries,
                      place.keys};
    const std::int64_t edge = std::min(reach_of(problem_.mask, query).last, place.keys - 1);
    const double along = static_cast<double>(place.index) / static_cast<double>(place.keys);
    const std::array<double, kPatternChannels> values = {
        1, 2 * along - 1, place.index == edge ? 1.0 : 0, place.index == heavy_key(place) ? 1.0 : 0};
    for (int n = 0; n < patterns_; ++n) row.rbegin()[n] = static_cast<float>(values.at(n) * key_);
  }

  void write_query(int kind, const Place& place, std::span<float> row) const {
    const RowKind& own = kKinds.at(kind);
    if (kind == kOutlierKind) row[place.index % (problem_.d - patterns_)] = kOutlier;
    for (float& value : row) value *= static_cast<float>(own.spread * noise_);
    std::ranges::fill(row.last(patterns_), 0.0F);
    if (own.contour < patterns_) row.rbegin()[own.contour] = static_cast<float>(pull(own, place));
  }

  double size_in_values() const { return problem_.d_v > problem_.d - patterns_ ? key_ : 0; }

  // The most that a row's dS is multiplied by on its way into dQ, and into dK.
  double key_factor() const { return std::abs(scale_) * key_; }
  double query_factor(int kind, const Place& place) const {
    const RowKind& own = kKinds.at(kind);
    const double spread = kind == kOutlierKind ? kOutlier : own.spread;
    return std::abs(scale_) * std::max(spread * noise_, std::abs(pull(own, place)));
  }

 private:
  double pull(const RowKind& kind, const Place& place) const {
    double height = kind.height;
    if (kind.size == Size::kFar) height *= far_height(problem_);
    if (kind.size == Size::kOverAllKeys) height *= heavy_height(problem_, place.keys);
    return std::clamp(height / scale_ / key_, -kLargestInput, kLargestInput);
  }

  const Problem& problem_;
  double scale_;
  std::int64_t patterns_;
  double key_, noise_;
};

// The sizes of dO under which the true gradients, and dS, still fit fp16.
class GradientSizes {
 public:
  explicit GradientSizes(const Problem& p) : problem_(p), magnitudes_(p) {}

  double usual(int kind, const Place& place) const {
    const double factor =
        std::max(magnitudes_.query_factor(kind, place) * root_of_rows(place.queries),
                 magnitudes_.key_factor());
    const double most = std::min(1.0, 0x1p10 / factor / swing(1));
    if (problem_.init == Init::kHeavy) return small(place, most);
    return most * (is_8_bit(problem_.prec) ? 16 : 1);
  }

  // Along V's mean, dP and delta then lie past fp16's range, and in bf16 dS does too.
  double large(const Place& place) const {
    if (is_8_bit(problem_.prec)) return 2 * usual(kGradientKind, place);
    const double unit = swing(std::sqrt(problem_.d_v));
    const double in_keys = std::max(1.0, magnitudes_.query_factor(kGradientKind, place) * unit);
    const double size = std::min(0x1p13 / unit / std::max(1.0, magnitudes_.key_factor()),
                                 0x1p11 / in_keys / root_of_rows(kFirstRows));
    return size * (problem_.prec == Precision::kBf16 ? 256 : 1);
  }

 private:
  // In fp16 it grows with a long row, whose light keys' dS would otherwise all underflow.
  double small(const Place& place, double most) const {
    if (place.index < place.queries / 3) return 0;  // a prompt, which has no loss
    if (problem_.prec == Precision::kBf16) return 0x1p-20;
    return std::max(0x1p-8, std::min(0x1p-20 * static_cast<double>(place.keys), most));
  }

  // At worst one key gathers all the rows of a kind in its group of heads.
  double root_of_rows(std::int64_t rows) const {
    const std::int64_t terms = (rows / kRowKinds + 1) * (problem_.h / problem_.h_k);
    return std::sqrt(terms);
  }

  // Of dP about delta, for a dO of 1. Under dropout or beside a sink V's mean does not cancel.
  // A V that lies in K has none, but may reach into K's patterns.
  double swing(double alignment) const {
    if (problem_.v_in_k) {
      const double patterns = magnitudes_.size_in_values() * std::min(alignment, 2.0);
      return std::hypot(std::sqrt(problem_.d_v), patterns) / keep_probability(problem_);
    }
    const double of_mean = alignment * mean_of_values(problem_) / keep_probability(problem_);
    return std::sqrt(problem_.d_v) * (problem_.p_drop > 0 || problem_.init_sink ? of_mean : 1);
  }

  const Problem& problem_;
  Magnitudes magnitudes_;
};

// The others stay about 0, where a wrong weight shows best.
std::span<float> columns_with_mean(std::span<float> row) { return row.subspan(row.size() / 2); }

}  // namespace

// Neighbours differ, except that a long sequence also gives whole tiles to one kind: a kernel may
// take a safe path for a tile, if any of its rows calls for it.
int kind_of_row(const Problem& p, std::int64_t row, const Place& place) {
  if (p.init == Init::kHeavy) {
    return place.index == (2 * place.queries / 3 | 1) ? kLoneKind : kHeavyKind;
  }
  constexpr std::int64_t kTileRows = 128;
  const std::int64_t tile = place.index / kTileRows;
  const bool alike = tile > 0 && tile < kRowKinds && 2 * (tile + 1) * kTileRows <= place.queries;
  return static_cast<int>(alike ? tile : (row + p.first_kind) % kRowKinds);
}

std::string name_of_kind(const Problem& p, int kind) {
  const RowKind& own = kKinds.at(kind);
  if (own.size == Size::kFar && p.logits_soft_cap > 0) return "scores far past the cap";
  if (kind == kGradientKind && p.direction == Direction::kForward) return "spread scores";
  if (kind == kHeavyKind && p.direction == Direction::kBackward) {
    return std::string(own.name) + ", and gradients that are small or 0";
  }
  const bool hides = kind == kPlainKind && is_elementwise(p.bias);
  return std::string(own.name) + (hides ? ", or -inf in the bias" : "");
}

double typical_lse(const Problem& p, const Place& query, const KeyRanges& seen) {
  const std::int64_t key = heavy_key(query);
  const bool is_heavy = p.init == Init::kHeavy && !intersected(seen, {{key, key + 1}}).empty();
  const double cap = p.logits_soft_cap, height = heavy_height(p, query.keys);
  const double score = cap > 0 ? cap * std::tanh(height / cap) : height;
  return std::log(static_cast<double>(count_of(seen)) + (is_heavy ? std::exp(score) : 0));
}

Source mixed_queries(const Problem& p, Source plain) {
  plain.edit = [&p, magnitudes = Magnitudes(p), places = Places(p, Places::Axis::kQueries, p.h)](
                   std::int64_t row, std::span<float> values) {
    const Place place = places(row);
    magnitudes.write_query(kind_of_row(p, row, place), place, values);
  };
  return plain;
}

Source mixed_keys(const Problem& p, Source plain) {
  plain.init = Init::kOutliers;
  plain.edit = [magnitudes = Magnitudes(p), places = Places(p, Places::Axis::kKeys, p.h_k)](
                   std::int64_t row, std::span<float> values) {
    magnitudes.write_key(places(row), values);
  };
  return plain;
}

Source mixed_values(const Problem& p, Source plain) {
  plain.init = Init::kOutliers;
  plain.edit = [mean = static_cast<float>(mean_of_values(p))](std::int64_t /*row*/,
                                                              std::span<float> values) {
    for (float& value : columns_with_mean(values)) value += mean;
  };
  return plain;
}

Source mixed_gradients(const Problem& p, Source plain) {
  plain.edit = [&p, sizes = GradientSizes(p), places = Places(p, Places::Axis::kQueries, p.h)](
                   std::int64_t row, std::span<float> values) {
    const Place place = places(row);
    const int kind = kind_of_row(p, row, place);
    const bool large = kind == kGradientKind && place.index < kFirstRows;
    if (large) std::ranges::fill(columns_with_mean(values), std::copysign(1.0F, values.front()));
    const auto size = static_cast<float>(large ? sizes.large(place) : sizes.usual(kind, place));
    for (float& value : values) value *= size;
  };
  return plain;
}

}  // namespace fmha
