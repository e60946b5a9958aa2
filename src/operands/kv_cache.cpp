#include "operands/kv_cache.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "operands/rotation.hpp"
#include "operands/sequence_rows.hpp"
#include "problem/prefix.hpp"
#include "tensors/guarded_buffer.hpp"

namespace fmha {
namespace {

struct Appending {
  Role cache, fresh, appended;
};

constexpr Appending kAppendings[] = {{Role::kK, Role::kKNew, Role::kKCache},
                                     {Role::kV, Role::kVNew, Role::kVCache}};

void assign(Tensor& tensor, std::span<const std::int32_t> numbers) {
  std::ranges::copy(std::as_bytes(numbers), tensor.data());
}

// Calls visit(the owner's row, another sequence's) for that one's keys in [first(n), end(n)).
void for_each_prefix_row(const SequenceRows& rows, std::int64_t sequences, std::int64_t owner,
                         auto first, auto end, auto visit) {
  for (std::int64_t n = 0; n < sequences; ++n) {
    for (std::int64_t head = 0; n != owner && head < rows.heads(); ++head) {
      for (std::int64_t key = first(n); key < end(n); ++key) {
        visit(rows(owner, head, key), rows(n, head, key));
      }
    }
  }
}

// By value, since a page may have a scale of its own.
void copy_rest_of_prefix(const Problem& p, Role role, Tensor& cache) {
  const Prefix prefix(p);
  std::vector<float> values(cache.shape().columns);
  for_each_prefix_row(
      SequenceRows(p, role), p.b, prefix.owner(),
      [&](std::int64_t n) { return prefix.shared_keys(n); },
      [&](std::int64_t n) { return prefix.equal_keys(n); },
      [&](std::int64_t from, std::int64_t to) {
        cache.read_rows(from, values);
        cache.write_rows(to, values);
      });
}

void move_out(Operands& operands, Appending roles, const std::vector<std::int64_t>& rows) {
  Tensor& cache = operands[roles.cache];
  Tensor& fresh = operands[roles.fresh];
  Tensor& appended = operands[roles.appended] =
      scaled_like(cache, operands[roles.appended].shape());
  const bool converts = has_fp8_kv(operands.problem());
  if (!converts) fresh.set_scale(cache.scale());
  const Padding padding = padding_of(operands.problem(), roles.fresh);
  const std::vector poison(fresh.shape().row_bytes(), kPoison);
  for_each_row(fresh.shape(), [&](std::int64_t row, std::span<float> values) {
    const auto [logical, columns] = padding.row(row);
    if (columns == 0) return fresh.paste_row(row, poison.data());
    appended.take_row(logical, cache, rows[logical], columns);
    if (converts) {
      cache.read_rows(rows[logical], values);
      fresh.write_rows(row, values);
    } else {
      fresh.take_row(row, cache, rows[logical], columns);
    }
    cache.paste_row(rows[logical], poison.data());
  });
}

// A turned key that lies next to the middle of two codes would get either, by how a backend divides
// it by its scale, and the reference must know which. Its row moves on to the next 16-bit numbers.
void avoid_ties(Operands& operands) {
  constexpr double kMargin = 0x1p-16;  // in steps of the codes, of which float32 has 2^20
  constexpr int kRounds = 2;
  Tensor& fresh = operands[Role::kKNew];
  const Padding padding = padding_of(operands.problem(), Role::kKNew);
  const auto move_on = [&](std::int64_t row, std::span<const double> turned) {
    const double scale = operands[Role::kKCache].scale_of(padding.row(row).logical);
    const auto is_near_tie = [&](double value) {
      const double steps = value / scale / spacing_at(Element::kE4m3, value / scale);
      return std::abs(steps - std::floor(steps) - 0.5) < kMargin;
    };
    if (std::ranges::none_of(turned, is_near_tie)) return;
    std::vector<std::uint16_t> bits(turned.size());
    std::byte* const bytes = std::as_writable_bytes(std::span(bits)).data();
    fresh.copy_row(row, std::ssize(bits), bytes);
    for (std::uint16_t& number : bits) ++number;
    fresh.paste_row(row, bytes);
  };
  for (int round = 0; round < kRounds; ++round) for_each_turned_row(operands, Role::kKNew, move_on);
}

}  // namespace

void fill_cache_tables(Operands& operands) {
  const Problem& p = operands.problem();
  const CacheMap map(p);
  if (p.page_block_size > 0) assign(operands[Role::kBlockTable], map.block_table());
  if (p.cache_batch_idx) assign(operands[Role::kCacheIndex], map.cache_index());
}

void prepare_cache(Operands& operands) {
  const Problem& p = operands.problem();
  fill_cache_tables(operands);
  const auto stored = std::span(kAppendings).first(p.v_in_k ? 1 : 2);
  if (p.shared_prefix > 0) {
    for (const Appending& roles : stored)
      copy_rest_of_prefix(p, roles.cache, operands[roles.cache]);
  }
  if (p.s_knew == 0) return;
  const std::vector<std::int64_t> rows = appended_rows(p);
  for (const Appending& roles : stored) move_out(operands, roles, rows);
  if (has_fp8_kv(p) && p.rotary_dim > 0) avoid_ties(operands);
}

Tensor rows_to_append(const Operands& operands, Role role, Rope rope) {
  const Problem& p = operands.problem();
  const Role fresh = role == Role::kKCache ? Role::kKNew : Role::kVNew;
  const Padding padding = padding_of(p, fresh);
  Tensor rows(operands[role].shape());
  rows.set_factors(operands[role].factors());
  const Shape& shape = rows.shape();
  // 8-bit new keys come as the codes that they are to be.
  const auto store = [&](std::int64_t row, std::span<const float> numbers) {
    const std::int64_t to = padding.row(row).logical;
    encode(shape.element, numbers, rows.data() + rows.offset_of(to),
           has_fp8_kv(p) ? rows.scale_of(to) : 1);
  };
  if (fresh == Role::kKNew && p.rotary_dim > 0 && rope == Rope::kApplied) {
    for_each_turned_row(operands, fresh, [&](std::int64_t row, std::span<const double> turned) {
      store(row, std::vector<float>(turned.begin(), turned.end()));
    });
    return rows;
  }
  for_each_row(operands[fresh].shape(), [&](std::int64_t row, std::span<float> numbers) {
    if (padding.row(row).columns == 0) return;
    operands[fresh].read_stored(row, numbers);
    store(row, numbers);
  });
  return rows;
}

Tensor keys_in_order(const Operands& operands, Role role, const Tensor* appended) {
  const Problem& p = operands.problem();
  const Problem in_order = with_keys_in_order(p);
  Tensor keys = padding_of(p, role).gather(operands[role]);
  padding_of(in_order, role).poison(keys);
  const std::int64_t columns = keys.shape().columns;
  if (p.shared_prefix > 0) {
    const Prefix prefix(p);
    for_each_prefix_row(
        SequenceRows(in_order, role), p.b, prefix.owner(), [](std::int64_t) { return 0; },
        [&](std::int64_t n) { return prefix.shared_keys(n); },
        [&](std::int64_t from, std::int64_t to) { keys.take_row(to, keys, from, columns); });
  }
  if (appended == nullptr) return keys;
  const std::vector<std::int64_t> rows = appended_rows(in_order);
  for_each_row(appended->shape(), [&](std::int64_t row, std::span<float> /*values*/) {
    keys.take_row(rows[row], *appended, row, columns);
  });
  return keys;
}

}  // namespace fmha
