// Flash attention backward in three steps: statistics, the gradients, and the rounding of dQ.
//
// A task of the middle step is one tile of keys. It owns their dK and dV, and adds its share of dQ
// to an fp32 sum in the workspace. Key tiles take turns at each tile of that sum, in key order, so
// the result has the same bits on any number of threads.
#include <atomic>
#include <cfloat>
#include <numbers>
#include <thread>

#include "backends/cpu/dropout.hpp"
#include "backends/cpu/mask.hpp"
#include "backends/cpu/normaliser.hpp"
#include "backends/cpu/pass.hpp"
#include "backends/cpu/scorer.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/cpu/tile.hpp"

namespace fmha::cpu {
namespace {

struct QueryTile {
  Head head;
  Range rows;
};

struct BackwardPass : Pass {
  explicit BackwardPass(const Pass& pass)
      : Pass(pass),
        d_o{buffers.d_o, {problem.input_type, problem.d_o, problem.d_v}},
        dbias{buffers.dbias, {wide_type, problem.dbias, problem.bias_columns}},
        ds_scale(scales.d_o * scales.v),
        dq_sum(static_cast<float*>(buffers.workspace)),
        delta(dq_sum + problem.b * problem.h * problem.s * problem.d),
        normalisers(reinterpret_cast<Normaliser*>(delta + problem.b * problem.h * problem.s)),
        turns(reinterpret_cast<std::uint32_t*>(normalisers + problem.b * problem.h * problem.s)) {}

  // Every sequence has as many tiles as the longest, of which some may be empty.
  std::int64_t query_tile_count() const {
    return sequences.size() * problem.h * tile_count(sequences.most_queries(), kStreamed);
  }

  Sequence owner_of(std::int64_t index) const {
    return sequence(index / tile_count(sequences.most_queries(), kStreamed) / problem.h);
  }

  QueryTile query_tile(std::int64_t index) const {
    const std::int64_t tiles = tile_count(sequences.most_queries(), kStreamed);
    const Sequence owner = owner_of(index);
    return {owner.query_head(index / tiles % problem.h),
            tile_at(index % tiles * kStreamed, kStreamed, owner.queries)};
  }

  std::int64_t first_row(const QueryTile& tile) const {
    return row_index(tile.head, tile.rows.begin);
  }

  View dq_sum_of(const QueryTile& tile) const {
    return {dq_sum + first_row(tile) * problem.d, problem.d, 1};
  }

  // For a product of dS with an input that has `scale`.
  float gradient_factor(double scale) const {
    return static_cast<float>(
        std::clamp<double>(problem.scale * ds_scale * scale, -FLT_MAX, FLT_MAX));
  }

  Source d_o;
  Sink dbias;
  double ds_scale;
  float* dq_sum;  // dense as b, h, s, d
  float* delta;   // rowsum(dO * O)
  Normaliser* normalisers;
  std::uint32_t* turns;  // at a query tile's first row, how many key tiles have added to it
};

class StatisticsWorker {
 public:
  explicit StatisticsWorker(const BackwardPass& pass)
      : pass_(pass),
        normalisers_(pass),
        o_(kStreamed, pass.problem.d_v),
        d_o_(kStreamed, pass.problem.d_v) {}

  void run(std::int64_t task) {
    const fmha_problem& problem = pass_.problem;
    const QueryTile tile = pass_.query_tile(task);
    if (tile.rows.size() <= 0) return;
    const Source o = {pass_.buffers.o, {problem.output_type, problem.o, problem.d_v}};
    o.read(tile.head, tile.rows, o_.view(), static_cast<float>(pass_.scales.o / pass_.scales.v));
    pass_.d_o.read(tile.head, tile.rows, d_o_.view());
    float* const delta = pass_.delta + pass_.first_row(tile);
    for (std::int64_t i = 0; i < tile.rows.size(); ++i) {
      // In the order of dP's sum, so that a row with one key gets a dS of exactly 0.
      float sum = 0;
      for (std::int64_t j = 0; j < problem.d_v; ++j) sum += d_o_.row(i)[j] * o_.row(i)[j];
      delta[i] = sum;
    }
    normalisers_.find(pass_.owner_of(task), tile.head.index, tile.rows,
                      pass_.normalisers + pass_.first_row(tile));
    std::fill_n(pass_.dq_sum_of(tile).data, tile.rows.size() * problem.d, 0.0F);
    pass_.turns[pass_.first_row(tile)] = 0;
    // The middle step skips hidden tiles.
    float zero = 0;
    if (problem.write_dbias != 0) pass_.dbias.write(tile.head, tile.rows, View{&zero, 0, 0});
  }

 private:
  const BackwardPass& pass_;
  Normalisers normalisers_;
  Tile o_, d_o_;
};

class GradientWorker {
 public:
  explicit GradientWorker(const BackwardPass& pass)
      : pass_(pass),
        problem_(pass.problem),
        scorer_(pass),
        visible_(pass),
        mask_(pass),
        k_(kResident, problem_.d),
        k_transposed_(problem_.d, kResident),
        v_transposed_(problem_.d_v, kResident),
        dk_transposed_(problem_.d, kResident),
        dv_transposed_(problem_.d_v, kResident),
        q_(kStreamed, problem_.d),
        d_o_(kStreamed, problem_.d_v),
        dq_(kStreamed, problem_.d),
        p_(kStreamed, kResident),
        ds_(kStreamed, kResident) {}

  void run(std::int64_t task) {
    // Neighbouring tasks differ in head where they can, so that they seldom wait for each other.
    const std::int64_t kv_heads = pass_.sequences.size() * problem_.h_k;
    const Sequence sequence = pass_.sequence(task % kv_heads / problem_.h_k);
    const Head kv_head = sequence.key_head(task % problem_.h_k);
    const Range keys = tile_at(task / kv_heads * kResident, kResident, sequence.keys);
    if (keys.size() <= 0) return;

    pass_.k.read(kv_head, keys, k_.view());
    pass_.k.read(kv_head, keys, k_transposed_.transposed(), pass_.sign);
    pass_.v.read(kv_head, keys, v_transposed_.transposed());
    dk_transposed_.fill(0);
    dv_transposed_.fill(0);

    const Range seeing = sequence.band.queries_seeing(keys);
    for (std::int64_t member = 0; member < pass_.group && seeing.size() > 0; ++member) {
      const std::int64_t head = kv_head.index * pass_.group + member;
      for (std::int64_t row = seeing.begin / kStreamed * kStreamed; row < seeing.end;
           row += kStreamed) {
        differentiate({sequence, head, tile_at(row, kStreamed, sequence.queries), keys});
      }
    }

    write_gradients(kv_head, keys);
  }

 private:
  void write_gradients(Head kv_head, Range keys) {
    const Sink dk = {pass_.buffers.dk, {pass_.wide_type, problem_.dk, problem_.d}};
    const float of_dk = pass_.gradient_factor(pass_.scales.q);
    const auto of_dv = static_cast<float>(pass_.drop_gain * pass_.scales.d_o);
    if (problem_.v_in_k == 0) {
      const Sink dv = {pass_.buffers.dv, {pass_.wide_type, problem_.dv, problem_.d_v}};
      dk.write(kv_head, keys, dk_transposed_.transposed(), of_dk);
      return dv.write(kv_head, keys, dv_transposed_.transposed(), of_dv);
    }
    for (std::int64_t column = 0; column < problem_.d; ++column) {
      float* const sums = dk_transposed_.row(column);
      for (std::int64_t j = 0; j < keys.size(); ++j) {
        sums[j] *= of_dk;
        if (column < problem_.d_v) sums[j] += dv_transposed_.row(column)[j] * of_dv;
      }
    }
    dk.write(kv_head, keys, dk_transposed_.transposed());
  }

  void differentiate(const Block& block) {
    const QueryTile tile = {block.query_head(), block.queries};
    const Range keys = block.keys;
    const std::int64_t rows = tile.rows.size();
    if (!visible_.look(block)) return add_dq_in_turn(tile, keys, block.sequence.band, 0);
    pass_.q.read(tile.head, tile.rows, q_.view());
    pass_.d_o.read(tile.head, tile.rows, d_o_.view());
    multiply({rows, keys.size(), problem_.d}, q_.view(), k_transposed_, p_);
    multiply({rows, keys.size(), problem_.d_v}, d_o_.view(), v_transposed_, ds_);
    scorer_.score(block, p_);
    visible_.hide(block, p_);
    weigh(block);
    multiply_add({problem_.d_v, keys.size(), rows}, d_o_.transposed(), p_, dv_transposed_);
    multiply_add({problem_.d, keys.size(), rows}, q_.transposed(), ds_, dk_transposed_);
    multiply({rows, problem_.d, keys.size()}, ds_.view(), k_, dq_);
    add_dq_in_turn(tile, keys, block.sequence.band, rows);
  }

  // Turns the scores and dP into the rounded P and dS. dbias is dS before the scores' slope.
  void weigh(const Block& block) {
    const std::int64_t rows = block.queries.size();
    if (!pass_.drops && !pass_.has_slope && problem_.write_dbias == 0) {
      for (std::int64_t i = 0; i < rows; ++i) weigh_row<true>(block, i);
      return;
    }
    if (pass_.drops) mask_.draw(block);
    for (std::int64_t i = 0; i < rows; ++i) weigh_row<false>(block, i);
    if (problem_.write_dbias != 0) {
      pass_.dbias.write(block.query_head(), block.queries, block.keys, ds_.view(),
                        static_cast<float>(pass_.ds_scale));
    }
    for (std::int64_t i = 0; i < rows; ++i) {
      for (std::int64_t lane = 0; lane < block.keys.size(); lane += kLanes) {
        Floats ds = load(ds_.row(i) + lane);
        if (pass_.has_slope) ds *= load(scorer_.slope(i) + lane);
        store(round_unbounded(pass_.wide_type, ds), ds_.row(i) + lane);
      }
    }
  }

  // Unless the problem is plain, this also applies dropout and leaves dS unrounded.
  template <bool Plain>
  void weigh_row(const Block& block, std::int64_t i) {
    const std::int64_t query = block.queries.begin + i;
    const Range keys = block.keys;
    const fmha_type type = pass_.wide_type;
    const float scale = pass_.scale;
    const std::int64_t row = pass_.row_index(block.query_head(), query);
    const auto [peak, log_sum] = pass_.normalisers[row];
    const float delta = pass_.delta[row];
    float* const p = p_.row(i);
    float* const ds = ds_.row(i);
    for (std::int64_t lane = 0; lane < keys.size(); lane += kLanes) {
      // The rounding of a large LSE can leave a score above it.
      const Floats log_weight = at_most((load(p + lane) - peak) * scale - log_sum, Floats{});
      const Floats weight = exp2(log_weight * std::numbers::log2e_v<float>);
      if constexpr (Plain) {
        store(round_to(type, weight), p + lane);
        store(round_unbounded(type, weight * (load(ds + lane) - delta)), ds + lane);
      } else {
        const Floats kept = pass_.drops ? load(mask_.row(i) + lane) : splat(1);
        store(round_to(type, weight) * kept, p + lane);
        store(weight * (load(ds + lane) * (kept * pass_.drop_gain) - delta), ds + lane);
      }
    }
  }

  // A hidden block has no `rows` to add, and only passes the turn on.
  void add_dq_in_turn(const QueryTile& tile, Range keys, const Band& band, std::int64_t rows) {
    const std::int64_t first_tile = band.keys_seen_by(tile.rows).begin / kResident;
    const auto mine = static_cast<std::uint32_t>(keys.begin / kResident - first_tile);
    const std::atomic_ref<std::uint32_t> turn(pass_.turns[pass_.first_row(tile)]);
    while (turn.load(std::memory_order_acquire) != mine) std::this_thread::yield();

    float* const sum = pass_.dq_sum_of(tile).data;
    const float* const share = dq_.row(0);
    const std::int64_t count = rows * problem_.d;
    for (std::int64_t i = 0; i < count; i += kLanes)
      store(load(sum + i) + load(share + i), sum + i);
    turn.store(mine + 1, std::memory_order_release);
  }

  const BackwardPass& pass_;
  const fmha_problem& problem_;
  Scorer scorer_;
  BlockMask visible_;
  DropoutMask mask_;
  Tile k_, k_transposed_, v_transposed_, dk_transposed_, dv_transposed_;
  Tile q_, d_o_, dq_;
  Tile p_, ds_;  // S and dP at first
};

class DqWorker {
 public:
  explicit DqWorker(const BackwardPass& pass) : pass_(pass) {}

  void run(std::int64_t task) {
    const fmha_problem& problem = pass_.problem;
    const QueryTile tile = pass_.query_tile(task);
    if (tile.rows.size() <= 0) return;
    const Sink dq = {pass_.buffers.dq, {pass_.wide_type, problem.dq, problem.d}};
    dq.write(tile.head, tile.rows, pass_.dq_sum_of(tile), pass_.gradient_factor(pass_.scales.k));
  }

 private:
  const BackwardPass& pass_;
};

class SinkWorker {
 public:
  explicit SinkWorker(const BackwardPass& pass) : pass_(pass) {}

  void run(std::int64_t head) {
    double sum = 0;
    for (std::int64_t n = 0; pass_.sink(head) > -HUGE_VAL && n < pass_.sequences.size(); ++n) {
      const Sequence sequence = pass_.sequence(n);
      const std::int64_t first = pass_.row_index(sequence.query_head(head), 0);
      for (std::int64_t row = first; row < first + sequence.queries; ++row) {
        const double log_weight = pass_.normalisers[row].log_weight_of_sink(pass_, head);
        sum -= std::exp(std::min(log_weight, 0.0)) * pass_.delta[row];
      }
    }
    pass_.buffers.dsinks[head] = static_cast<float>(sum * pass_.ds_scale);
  }

 private:
  const BackwardPass& pass_;
};

}  // namespace

std::uint64_t backward_workspace_bytes(const fmha_problem& problem) {
  const std::int64_t rows = problem.b * problem.h * problem.s;
  return rows * (sizeof(float) * (problem.d + 1) + sizeof(Normaliser) + sizeof(std::uint32_t));
}

void backward(const Pass& pass) {
  const BackwardPass job(pass);
  const std::int64_t key_tiles = tile_count(pass.sequences.most_keys(), kResident);
  run_tasks<StatisticsWorker>(job, job.query_tile_count());
  if (pass.problem.write_dsinks != 0) run_tasks<SinkWorker>(job, pass.problem.h);
  run_tasks<GradientWorker>(job, pass.sequences.size() * pass.problem.h_k * key_tiles);
  run_tasks<DqWorker>(job, job.query_tile_count());
}

}  // namespace fmha::cpu
