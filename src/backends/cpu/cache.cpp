#include "backends/cpu/cache.hpp"

#include <fmt/core.h>

#include <stdexcept>

#include "fmha/boundary.hpp"

namespace fmha::cpu {
namespace {

template <class... Values>
void require(bool holds, fmt::format_string<Values...> message, Values&&... values) {
  if (!holds) throw std::invalid_argument(fmt::format(message, std::forward<Values>(values)...));
}

std::int64_t query_position(const fmha_problem& p, const fmha_sequence& sequence, std::int64_t i) {
  const bool masked = p.mask_left >= 0 || p.mask_right >= 0;
  return std::max<std::int64_t>(sequence.keys - p.new_keys, 0) + (masked ? i : 0);
}

std::int64_t slot_of(const Pass& pass, std::int64_t sequence) {
  return pass.problem.indexed != 0 ? pass.buffers.cache_index[sequence] : sequence;
}

std::int64_t page_of(const Pass& pass, std::int64_t slot, std::int64_t key) {
  return pass.buffers.block_table[slot * pass.problem.table_stride + key / pass.problem.page_rows];
}

// Calls visit(head, rows, how many keys came before) on each run of keys that lie together.
template <class Visit>
void for_each_run(const Pass& pass, const Sequence& sequence, std::int64_t kv_head, Range keys,
                  Visit visit) {
  const std::int64_t page_rows = pass.problem.page_rows;
  if (pass.problem.cache_entries == 0) return visit(sequence.key_head(kv_head), keys, 0);
  const std::int64_t slot = slot_of(pass, sequence.index);
  if (page_rows == 0) return visit(Head{slot, kv_head, 0}, keys, 0);
  for (std::int64_t key = keys.begin; key < keys.end;) {
    const std::int64_t row = key % page_rows;
    const std::int64_t count = std::min(page_rows - row, keys.end - key);
    visit(Head{page_of(pass, slot, key), kv_head, 0}, Range{row, row + count}, key - keys.begin);
    key += count;
  }
}

class AppendWorker {
 public:
  explicit AppendWorker(const Pass& pass)
      : pass_(pass), rotary_(pass), row_(1, std::max(pass.problem.d, pass.problem.d_v)) {}

  void run(std::int64_t task) {
    const fmha_problem& p = pass_.problem;
    const Sequence sequence = pass_.sequence(task / p.h_k);
    if (sequence.keys < p.new_keys) return;
    const Head from = {sequence.index, task % p.h_k, 0};
    const Source k_new = {pass_.buffers.k_new, {p.input_type, p.k_new, p.d}};
    const Source v_new = {pass_.buffers.v_new, {p.input_type, p.v_new, p.d_v}};
    for (std::int64_t n = 0; n < p.new_keys; ++n) {
      const std::int64_t key = sequence.keys - p.new_keys + n;
      for_each_run(pass_, sequence, from.index, {key, key + 1}, [&](Head to, Range row, auto) {
        k_new.read(from, {n, n + 1}, row_.view());
        rotary_.turn(key, row_.view());
        Sink{pass_.buffers.k, pass_.k.format}.write(to, row, row_.view());
        v_new.read(from, {n, n + 1}, row_.view());
        Sink{pass_.buffers.v, pass_.v.format}.write(to, row, row_.view());
      });
    }
  }

 private:
  const Pass& pass_;
  Rotary rotary_;
  Tile row_;
};

}  // namespace

void check_cache(const fmha_problem& p, const backends::Sequences& sequences) {
  require(std::min({p.cache_entries, p.page_rows, p.table_stride, p.new_keys, p.rotary_dim}) >= 0 &&
              p.num_splits >= 0,
          "no count of splits, cache entries, page rows, new keys or RoPE columns may be negative");
  require(
      p.direction == FMHA_FORWARD || (p.cache_entries == 0 && p.new_keys == 0 && p.rotary_dim == 0),
      "a KV cache, new keys and RoPE are forward only");
  require(p.cache_entries > 0 || (p.page_rows == 0 && p.indexed == 0),
          "pages and slots need cache_entries");
  require(p.cache_entries == 0 || p.page_rows > 0 || p.indexed != 0 ||
              sequences.size() <= p.cache_entries,
          "{} sequences need more than cache_entries={}", sequences.size(), p.cache_entries);
  require(p.page_rows == 0 || sequences.most_keys() == 0 ||
              (sequences.most_keys() - 1) / p.page_rows < p.table_stride,
          "{} keys need more than table_stride={} pages of {}", sequences.most_keys(),
          p.table_stride, p.page_rows);
  require(p.rotary_dim % 2 == 0 && p.rotary_dim <= p.d,
          "rotary_dim={} must be even and at most d={}", p.rotary_dim, p.d);
  if (p.new_keys == 0 && p.rotary_dim == 0) return;
  for (std::int64_t n = 0; n < sequences.size(); ++n) {
    const fmha_sequence own = sequences[n];
    require(p.new_keys <= own.keys, "new_keys={} is more than the {} keys of sequence {}",
            p.new_keys, own.keys, n);
    const std::int64_t positions =
        std::max(p.new_keys > 0 ? own.keys : 0,
                 own.queries > 0 ? query_position(p, own, own.queries - 1) + 1 : 0);
    require(p.rotary_dim == 0 || positions <= p.rotary_rows,
            "rotary_rows={} is less than the {} positions of sequence {}", p.rotary_rows, positions,
            n);
  }
}

void check_tables(const Pass& pass) {
  const fmha_problem& p = pass.problem;
  for (std::int64_t n = 0; p.cache_entries > 0 && n < pass.sequences.size(); ++n) {
    const std::int64_t keys = pass.sequences[n].keys;
    if (keys == 0) continue;
    const std::int64_t slot = slot_of(pass, n);
    require(slot >= 0 && (p.page_rows > 0 || slot < p.cache_entries),
            "sequence {} has slot {}, outside the cache", n, slot);
    for (std::int64_t key = 0; p.page_rows > 0 && key < keys; key += p.page_rows) {
      const std::int64_t page = page_of(pass, slot, key);
      require(page >= 0 && page < p.cache_entries,
              "sequence {} has key {} in page {}, of cache_entries={}", n, key, page,
              p.cache_entries);
    }
  }
}

void read_keys(const Pass& pass, const Source& tensor, const Sequence& sequence,
               std::int64_t kv_head, Range keys, View to) {
  for_each_run(pass, sequence, kv_head, keys, [&](Head head, Range rows, std::int64_t before) {
    tensor.read(head, rows, to.from_row(before));
  });
}

void append(const Pass& pass) {
  if (pass.problem.new_keys == 0) return;
  run_tasks<AppendWorker>(pass, pass.sequences.size() * pass.problem.h_k);
}

Rotary::Rotary(const Pass& pass) : pass_(pass), angles_(2, pass.problem.rotary_dim / 2) {}

void Rotary::turn_queries(const Sequence& sequence, Range queries, View rows) {
  for (std::int64_t i = queries.begin; i < queries.end; ++i) {
    turn(query_position(pass_.problem, sequence, i), rows.from_row(i - queries.begin));
  }
}

void Rotary::turn(std::int64_t position, View row) {
  const fmha_problem& p = pass_.problem;
  const std::int64_t pairs = p.rotary_dim / 2;
  if (pairs == 0) return;
  const Format table = {backends::wide_type(p.input_type), {0, 0, pairs, 1}, pairs};
  const Range one = {position, position + 1};
  Source{pass_.buffers.rotary_cos, table}.read({}, one, angles_.view());
  Source{pass_.buffers.rotary_sin, table}.read({}, one, angles_.view().from_row(1));
  for (std::int64_t c = 0; c < pairs; ++c) {
    float& x = row(0, p.rotary_interleaved != 0 ? 2 * c : c);
    float& y = row(0, p.rotary_interleaved != 0 ? 2 * c + 1 : c + pairs);
    const float cos = angles_.row(0)[c];
    const float sin = angles_.row(1)[c];
    const float turned = x * cos - y * sin;
    y = nearest(p.input_type, y * cos + x * sin);
    x = nearest(p.input_type, turned);
  }
}

}  // namespace fmha::cpu
