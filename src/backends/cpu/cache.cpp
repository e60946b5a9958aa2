#include "backends/cpu/cache.hpp"

#include <fmt/core.h>

#include <stdexcept>

#include "fmha/boundary.hpp"
#include "variant/mask.hpp"

namespace fmha::cpu {
namespace {

template <class... Values>
void require(bool holds, fmt::format_string<Values...> message, Values&&... values) {
  if (!holds) throw std::invalid_argument(fmt::format(message, std::forward<Values>(values)...));
}

// The rows of k_new and v_new that a sequence appends.
struct NewRows {
  std::int64_t batch, first, count;
};

NewRows new_rows(const Pass& pass, std::int64_t n) {
  const fmha_problem& p = pass.problem;
  if (p.uneven_new_keys == 0) return {n, 0, p.new_keys};
  if (p.device_lengths == 0) return {n, 0, p.new_key_counts[n]};
  const std::int32_t* const starts = pass.buffers.cu_seqlens_new;
  const auto [first, count] =
      backends::StoredLengths{starts, pass.buffers.seqlens_new, p.new_keys, p.new_keys}[n];
  return {starts != nullptr ? 0 : n, first, count};
}

std::int64_t query_position(const fmha_problem& p, std::int64_t old_keys, std::int64_t i) {
  return std::max<std::int64_t>(old_keys, 0) + (kernels::has_mask(p) ? i : 0);
}

std::int64_t slot_of(const Pass& pass, std::int64_t sequence) {
  return pass.problem.indexed != 0 ? pass.buffers.cache_index[sequence] : sequence;
}

std::int64_t page_of(const Pass& pass, std::int64_t slot, std::int64_t key) {
  return pass.buffers.block_table[slot * pass.problem.table_stride + key / pass.problem.page_rows];
}

bool is_outside(const fmha_problem& p, Head head) {
  return p.cache_entries > 0 && (head.batch < 0 || head.batch >= p.cache_entries);
}

// Calls visit(head, rows, how many keys came before) on each run of keys that lie together. The
// head is as the tables give it, and may lie outside the cache.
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

float factor_of_key(const Pass& pass, const Factors& factors, const Sequence& sequence, Head head,
                    std::int64_t key) {
  const bool by_page = pass.problem.scaling == FMHA_PER_PAGE;
  return factors.at(by_page ? head.batch : sequence.index, head.index, key);
}

class AppendWorker {
 public:
  explicit AppendWorker(const Pass& pass)
      : pass_(pass), rotary_(pass), row_(1, std::max(pass.problem.d, pass.problem.d_v)) {}

  void run(std::int64_t task) {
    const fmha_problem& p = pass_.problem;
    const Sequence sequence = pass_.sequence(task / p.h_k);
    const NewRows fresh = new_rows(pass_, sequence.index);
    if (sequence.keys < fresh.count) return;
    const Head from = {fresh.batch, task % p.h_k, fresh.first};
    const Source k_new = {pass_.buffers.k_new, {p.input_type, p.k_new, p.d}};
    const Source v_new = {pass_.buffers.v_new, {p.input_type, p.v_new, p.d_v}};
    for (std::int64_t n = 0; n < fresh.count; ++n) {
      const std::int64_t key = sequence.keys - fresh.count + n;
      for_each_run(pass_, sequence, from.index, {key, key + 1}, [&](Head to, Range row, auto) {
        if (is_outside(p, to)) return;
        k_new.read(from, {n, n + 1}, row_.view());
        rotary_.turn(key, row_.view());
        divide(p.d, pass_.scales.k * factor_of_key(pass_, pass_.k_factors, sequence, to, key));
        Sink{pass_.buffers.k, pass_.k.format}.write(to, row, row_.view());
        if (p.v_in_k != 0) return;
        v_new.read(from, {n, n + 1}, row_.view());
        divide(p.d_v, pass_.scales.v * factor_of_key(pass_, pass_.v_factors, sequence, to, key));
        Sink{pass_.buffers.v, pass_.v.format}.write(to, row, row_.view());
      });
    }
  }

 private:
  // New keys of 8 bits are codes already.
  void divide(std::int64_t columns, double scale) {
    if (pass_.problem.fp8_kv == 0) return;
    for (std::int64_t c = 0; c < columns; ++c) row_.row(0)[c] /= static_cast<float>(scale);
  }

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
  require(p.rotary_dim == 0 || p.rotary_rows > 0 || sequences.most_queries() + p.new_keys == 0,
          "rotary_rows={} leaves RoPE no position", p.rotary_rows);
  if (p.device_lengths != 0) return;  // the sequences are only bounds
  const bool listed = p.uneven_new_keys != 0;
  if (listed && p.new_key_counts == nullptr) {
    throw std::invalid_argument("uneven_new_keys needs new_key_counts");
  }
  if (p.new_keys == 0 && p.rotary_dim == 0) return;
  for (std::int64_t n = 0; n < sequences.size(); ++n) {
    const fmha_sequence own = sequences[n];
    const std::int64_t count = listed ? p.new_key_counts[n] : p.new_keys;
    require(count >= 0 && count <= p.new_keys,
            "sequence {} has {} new keys, outside 0 to new_keys={}", n, count, p.new_keys);
    require(count <= own.keys, "new_keys={} is more than the {} keys of sequence {}", count,
            own.keys, n);
    const std::int64_t positions =
        std::max(count > 0 ? own.keys : 0,
                 own.queries > 0 ? query_position(p, own.keys - count, own.queries - 1) + 1 : 0);
    require(p.rotary_dim == 0 || positions <= p.rotary_rows,
            "rotary_rows={} is less than the {} positions of sequence {}", p.rotary_rows, positions,
            n);
  }
}

void check_tables(const Pass& pass) {
  const fmha_problem& p = pass.problem;
  for (std::int64_t n = 0; p.page_rows > 0 && n < pass.sequences.size(); ++n) {
    require(pass.sequences[n].keys == 0 || slot_of(pass, n) >= 0,
            "sequence {} has slot {}, outside the block table", n, slot_of(pass, n));
  }
}

void read_keys(const Pass& pass, const Source& tensor, const Factors& factors,
               const Sequence& sequence, std::int64_t kv_head, Range keys, View to) {
  for_each_run(pass, sequence, kv_head, keys, [&](Head head, Range rows, std::int64_t before) {
    if (is_outside(pass.problem, head)) head.batch = pass.problem.cache_entries - 1;
    if (factors.data == nullptr) return tensor.read(head, rows, to.from_row(before));
    for (std::int64_t i = 0; i < rows.size(); ++i) {
      tensor.read(head, {rows.begin + i, rows.begin + i + 1}, to.from_row(before + i),
                  factor_of_key(pass, factors, sequence, head, keys.begin + before + i));
    }
  });
}

void append(const Pass& pass) {
  if (pass.problem.new_keys == 0) return;
  run_tasks<AppendWorker>(pass, pass.sequences.size() * pass.problem.h_k);
}

Rotary::Rotary(const Pass& pass) : pass_(pass), angles_(2, pass.problem.rotary_dim / 2) {}

void Rotary::turn_queries(const Sequence& sequence, Range queries, View rows) {
  const fmha_problem& p = pass_.problem;
  if (p.rotary_dim == 0) return;
  const std::int64_t old_keys = sequence.keys - new_rows(pass_, sequence.index).count;
  for (std::int64_t i = 0; i < queries.size(); ++i) {
    turn(query_position(p, old_keys, queries.begin + i), rows.from_row(i));
    for (std::int64_t c = 0; c < p.rotary_dim; ++c) rows(i, c) = nearest(p.input_type, rows(i, c));
  }
}

void Rotary::turn(std::int64_t position, View row) {
  const fmha_problem& p = pass_.problem;
  const std::int64_t pairs = p.rotary_dim / 2;
  if (pairs == 0) return;
  const Format table = {backends::wide_type(p.input_type), {0, 0, pairs, 1}, pairs};
  const std::int64_t at = std::min(position, p.rotary_rows - 1);
  const Range one = {at, at + 1};
  Source{pass_.buffers.rotary_cos, table}.read({}, one, angles_.view());
  Source{pass_.buffers.rotary_sin, table}.read({}, one, angles_.view().from_row(1));
  for (std::int64_t c = 0; c < pairs; ++c) {
    float& x = row(0, p.rotary_interleaved != 0 ? 2 * c : c);
    float& y = row(0, p.rotary_interleaved != 0 ? 2 * c + 1 : c + pairs);
    const float cos = angles_.row(0)[c];
    const float sin = angles_.row(1)[c];
    const float turned = x * cos - y * sin;
    y = y * cos + x * sin;
    x = turned;
  }
}

}  // namespace fmha::cpu
