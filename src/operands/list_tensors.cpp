#include "operands/list_tensors.hpp"

#include <algorithm>

#include "device/hash.hpp"
#include "problem/key_lists.hpp"

namespace fmha {

std::span<const std::int32_t> list_at(const Tensor& indices, std::int64_t row) {
  return {reinterpret_cast<const std::int32_t*>(indices.data() + indices.offset_of(row)),
          static_cast<std::size_t>(indices.shape().columns)};
}

std::span<std::int32_t> list_at(Tensor& indices, std::int64_t row) {
  return {reinterpret_cast<std::int32_t*>(indices.data() + indices.offset_of(row)),
          static_cast<std::size_t>(indices.shape().columns)};
}

void fill_lists(const Problem& p, Tensor& indices) {
  const Padding padding = padding_of(p, Role::kIndices);
  const Places places(p, Places::Axis::kQueries, p.h_k);
  for_each_row(indices.shape(), [&](std::int64_t row, std::span<float> /*values*/) {
    const std::span<std::int32_t> entries = list_at(indices, row);
    std::ranges::fill(entries, kNoKey);
    const auto [logical, columns] = padding.row(row);
    if (columns == 0) return;
    Place query = places(logical);
    query.head *= p.h / p.h_k;
    KeyList list;
    draw_list(p, query, list);
    std::ranges::copy(list, entries.begin());
    const std::uint64_t seed = ~list_seed(p, query);
    for (std::size_t n = is_mixed(p.init) ? entries.size() : list.size(); n > 1; --n) {
      std::swap(entries[n - 1], entries[hash_at(seed, n) % n]);
    }
  });
}

}  // namespace fmha
