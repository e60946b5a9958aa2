#include "problem/masked_bias.hpp"

#include <algorithm>
#include <bit>

#include "device/hash.hpp"

namespace fmha {
namespace {

// A bias that batch entries share follows the lengths of the one with the most queries.
Places bias_places(Problem p) {
  if (!p.group_mode && p.bias != Bias::kMatrixPerEntry) {
    const auto longest = std::ranges::max_element(p.seqlens_q) - p.seqlens_q.begin();
    for (auto* lengths : {&p.seqlens_q, &p.seqlens_k}) {
      if (!lengths->empty()) lengths->front() = (*lengths)[longest];
    }
  }
  return {p, Places::Axis::kQueries, p.bias == Bias::kMatrix ? 1 : p.h};
}

}  // namespace

MaskedBias::MaskedBias(const Problem& problem) : problem_(problem), places_(bias_places(problem)) {}

// The mixed inputs hide no whole row, to which models give no meaning.
std::int64_t MaskedBias::hidden_columns(std::int64_t row) const {
  constexpr std::int64_t kBandRows = 128;
  constexpr std::uint64_t kWidestTile = 256;
  const Problem& p = problem_;
  const Place query = places_(row);
  const std::int64_t kind = (query.index + query.head) % 8;
  if (kind == 1) return is_mixed(p.init) ? 0 : kMaxSize;
  const Reach reach = reach_of(p.mask, query);
  const std::int64_t first = std::max<std::int64_t>(reach.first, 0);
  std::int64_t last = std::min(reach.last, query.keys - 1);
  if (leaves_band(p)) {  // only a query's own key is sure to be visible
    last = std::min(last, position_of(p, query));
  }
  if (last <= first) return 0;
  const auto spare = static_cast<std::uint64_t>(last - first);
  if (kind % 4 == 0 || query.index / kBandRows % 2 == 1) {
    return first + static_cast<std::int64_t>(std::min(kWidestTile, std::bit_floor(spare)));
  }
  return kind % 4 == 2 ? first + static_cast<std::int64_t>(hash_at(p.seed, row) % (spare + 1)) : 0;
}

std::int64_t MaskedBias::hidden_columns(const Place& query) const {
  return hidden_columns(places_.row_of(query, problem_.bias == Bias::kMatrixPerEntry));
}

}  // namespace fmha
