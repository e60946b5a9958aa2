#include "operands/kv_cache.hpp"

#include <algorithm>
#include <span>

#include "tensors/cache_map.hpp"
#include "tensors/guarded_buffer.hpp"

namespace fmha {
namespace {

void assign(Tensor& tensor, std::span<const std::int32_t> numbers) {
  std::ranges::copy(std::as_bytes(numbers), tensor.data());
}

// The room for a row's values also holds its stored elements.
std::byte* as_room(std::span<float> values) { return std::as_writable_bytes(values).data(); }

void move_out(Tensor& cache, const std::vector<std::int64_t>& rows, Tensor& appended) {
  const std::vector poison(appended.shape().row_bytes(), kPoison);
  for_each_row(appended.shape(), [&](std::int64_t row, std::span<float> values) {
    cache.copy_row(rows[row], std::ssize(values), as_room(values));
    appended.paste_row(row, as_room(values));
    cache.paste_row(rows[row], poison.data());
  });
}

}  // namespace

void prepare_cache(Operands& operands) {
  const Problem& p = operands.problem();
  const CacheMap map(p);
  if (p.page_block_size > 0) assign(operands[Role::kBlockTable], map.block_table());
  if (p.cache_batch_idx) assign(operands[Role::kCacheIndex], map.cache_index());
  if (p.s_knew == 0) return;
  const std::vector<std::int64_t> rows = appended_rows(p);
  move_out(operands[Role::kK], rows, operands[Role::kKNew]);
  move_out(operands[Role::kV], rows, operands[Role::kVNew]);
}

Tensor keys_in_order(const Operands& operands, Role role, const Tensor* appended) {
  const Problem in_order = with_keys_in_order(operands.problem());
  Tensor keys = padding_of(operands.problem(), role).gather(operands[role]);
  padding_of(in_order, role).poison(keys);
  if (appended == nullptr) return keys;
  const std::vector<std::int64_t> rows = appended_rows(in_order);
  for_each_row(appended->shape(), [&](std::int64_t row, std::span<float> values) {
    appended->copy_row(row, std::ssize(values), as_room(values));
    keys.paste_row(rows[row], as_room(values));
  });
  return keys;
}

}  // namespace fmha
