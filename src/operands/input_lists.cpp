#include "operands/input_lists.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "operands/list_tensors.hpp"
#include "tensors/safetensors_header.hpp"

namespace fmha {

StoredLists::StoredLists(const Problem& problem, Tensor stored)
    : problem_(problem),
      stored_(std::move(stored)),
      places_(problem, Places::Axis::kQueries, problem.h_k) {}

void StoredLists::read(const Place& query, KeyList& list) const {
  Place of_group = query;
  of_group.head /= problem_.h / problem_.h_k;
  const auto entries = list_at(stored_, places_.row_of(of_group, true));
  list.assign(entries.begin(), entries.end());
}

void StoredLists::check(const std::string& name) const {
  const Shape& shape = stored_.shape();
  KeyList list;
  for (std::int64_t row = 0; row < shape.total_rows(); ++row) {
    const Place query = places_(row);
    if (query.index >= query.queries) continue;
    list.clear();
    std::ranges::copy_if(list_at(stored_, row), std::back_inserter(list),
                         [&](std::int32_t key) { return key >= 0 && key < query.keys; });
    std::ranges::sort(list);
    const auto repeated = std::ranges::adjacent_find(list);
    if (repeated == list.end()) continue;
    const std::int64_t head = row / shape.rows;
    throw BadTensorFile(fmt::format(
        "tensor '{}' has key {} twice in the list at [{}, {}, {}] of b, h_k, s, and kernels differ "
        "on how often that counts; save -1 in place of a repeat",
        name, *repeated, head / shape.heads, head % shape.heads, row % shape.rows));
  }
}

void StoredLists::fill(Tensor& indices) const {
  const Padding padding = padding_of(problem_, Role::kIndices);
  for (std::int64_t row = 0; row < indices.shape().total_rows(); ++row) {
    const auto [logical, columns] = padding.row(row);
    const std::span<std::int32_t> entries = list_at(indices, row);
    std::ranges::fill(entries, kNoKey);
    if (columns > 0) std::ranges::copy(list_at(stored_, logical), entries.begin());
  }
}

}  // namespace fmha
