// Flash attention backward in three steps: delta, the gradients, and the rounding of dQ.
//
// A task of the middle step is one tile of keys. It owns their dK and dV, and adds its share of dQ
// to an fp32 sum in the workspace. Key tiles take turns at each tile of that sum, in key order, so
// the result has the same bits on any number of threads.
#include <atomic>
#include <cfloat>
#include <numbers>
#include <thread>

#include "backends/cpu/pass.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/cpu/tile.hpp"

namespace fmha::cpu {
namespace {

std::int64_t query_tile_count(const fmha_problem& problem) {
  return problem.b * problem.h * tile_count(problem.s, kStreamed);
}

struct QueryTile {
  Head head;
  Range rows;
};

struct BackwardPass : Pass {
  explicit BackwardPass(const Pass& pass)
      : Pass(pass),
        d_o{buffers.d_o, {problem.output_type, problem.d_o, problem.d_v}},
        gradient_scale(static_cast<float>(std::clamp<double>(problem.scale, -FLT_MAX, FLT_MAX))),
        dq_sum(static_cast<float*>(buffers.workspace)),
        delta(dq_sum + problem.b * problem.h * problem.s * problem.d),
        turns(reinterpret_cast<std::uint32_t*>(delta + problem.b * problem.h * problem.s)) {}

  QueryTile query_tile(std::int64_t index) const {
    const std::int64_t tiles = tile_count(problem.s, kStreamed);
    return {{index / tiles / problem.h, index / tiles % problem.h},
            tile_at(index % tiles * kStreamed, kStreamed, problem.s)};
  }

  std::int64_t index_of(const QueryTile& tile) const {
    const std::int64_t head = tile.head.batch * problem.h + tile.head.index;
    return head * tile_count(problem.s, kStreamed) + tile.rows.begin / kStreamed;
  }

  View dq_sum_of(const QueryTile& tile) const {
    return {dq_sum + row_index(tile.head, tile.rows.begin) * problem.d, problem.d, 1};
  }

  Source d_o;
  float gradient_scale;
  float* dq_sum;         // dense as b, h, s, d
  float* delta;          // rowsum(dO * O)
  std::uint32_t* turns;  // per query tile, how many key tiles have added to it
};

class DeltaWorker {
 public:
  explicit DeltaWorker(const BackwardPass& pass)
      : pass_(pass), o_(kStreamed, pass.problem.d_v), d_o_(kStreamed, pass.problem.d_v) {}

  void run(std::int64_t task) {
    const fmha_problem& problem = pass_.problem;
    const QueryTile tile = pass_.query_tile(task);
    const Source o = {pass_.buffers.o, {problem.output_type, problem.o, problem.d_v}};
    o.read(tile.head, tile.rows, o_.view());
    pass_.d_o.read(tile.head, tile.rows, d_o_.view());
    float* const delta = pass_.delta + pass_.row_index(tile.head, tile.rows.begin);
    for (std::int64_t i = 0; i < tile.rows.size(); ++i) {
      // In the order of dP's sum, so that a row with one key gets a dS of exactly 0.
      float sum = 0;
      for (std::int64_t j = 0; j < problem.d_v; ++j) sum += d_o_.row(i)[j] * o_.row(i)[j];
      delta[i] = sum;
    }
    std::fill_n(pass_.dq_sum_of(tile).data, tile.rows.size() * problem.d, 0.0F);
    pass_.turns[task] = 0;
  }

 private:
  const BackwardPass& pass_;
  Tile o_, d_o_;
};

class GradientWorker {
 public:
  explicit GradientWorker(const BackwardPass& pass)
      : pass_(pass),
        problem_(pass.problem),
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
    const std::int64_t kv_heads = problem_.b * problem_.h_k;
    const Head kv_head = {task % kv_heads / problem_.h_k, task % problem_.h_k};
    const Range keys = tile_at(task / kv_heads * kResident, kResident, problem_.s_k);

    pass_.k.read(kv_head, keys, k_.view());
    pass_.k.read(kv_head, keys, k_transposed_.transposed(), pass_.sign);
    pass_.v.read(kv_head, keys, v_transposed_.transposed());
    dk_transposed_.fill(0);
    dv_transposed_.fill(0);

    const Range seeing = pass_.band.queries_seeing(keys);
    for (std::int64_t member = 0; member < pass_.group && seeing.size() > 0; ++member) {
      const Head head = {kv_head.batch, kv_head.index * pass_.group + member};
      for (std::int64_t row = seeing.begin / kStreamed * kStreamed; row < seeing.end;
           row += kStreamed) {
        differentiate({head, tile_at(row, kStreamed, problem_.s)}, keys);
      }
    }

    const Sink dk = {pass_.buffers.dk, {problem_.output_type, problem_.dk, problem_.d}};
    const Sink dv = {pass_.buffers.dv, {problem_.output_type, problem_.dv, problem_.d_v}};
    dk.write(kv_head, keys, dk_transposed_.transposed(), pass_.gradient_scale);
    dv.write(kv_head, keys, dv_transposed_.transposed());
  }

 private:
  void differentiate(const QueryTile& tile, Range keys) {
    const std::int64_t rows = tile.rows.size();
    pass_.q.read(tile.head, tile.rows, q_.view());
    pass_.d_o.read(tile.head, tile.rows, d_o_.view());
    multiply({rows, keys.size(), problem_.d}, q_.view(), k_transposed_, p_);
    multiply({rows, keys.size(), problem_.d_v}, d_o_.view(), v_transposed_, ds_);
    for (std::int64_t i = 0; i < rows; ++i) weigh_row(tile, i, keys);
    multiply_add({problem_.d_v, keys.size(), rows}, d_o_.transposed(), p_, dv_transposed_);
    multiply_add({problem_.d, keys.size(), rows}, q_.transposed(), ds_, dk_transposed_);
    multiply({rows, problem_.d, keys.size()}, ds_.view(), k_, dq_);
    add_dq_in_turn(tile, keys);
  }

  // Turns row i of S and dP into the rounded P and dS.
  void weigh_row(const QueryTile& tile, std::int64_t i, Range keys) {
    const std::int64_t query = tile.rows.begin + i;
    p_.hide_outside(i, keys, pass_.band.keys_seen_by({query, query + 1}));

    const fmha_type type = problem_.input_type;
    const float scale = pass_.scale;
    const float lse = pass_.buffers.lse[pass_.row_index(tile.head, query)];
    const float origin = lse == -kInfinity ? 0 : lse;
    const float delta = pass_.delta[pass_.row_index(tile.head, query)];
    float* const p = p_.row(i);
    float* const ds = ds_.row(i);
    for (std::int64_t lane = 0; lane < keys.size(); lane += kLanes) {
      // The rounding of a large LSE can leave a score above it.
      const Floats log_weight = at_most(load(p + lane) * scale - origin, Floats{});
      const Floats weight = exp2(log_weight * std::numbers::log2e_v<float>);
      store(round_to(type, weight), p + lane);
      store(round_to(type, weight * (load(ds + lane) - delta)), ds + lane);
    }
  }

  void add_dq_in_turn(const QueryTile& tile, Range keys) {
    const std::int64_t first_tile = pass_.band.keys_seen_by(tile.rows).begin / kResident;
    const auto mine = static_cast<std::uint32_t>(keys.begin / kResident - first_tile);
    const std::atomic_ref<std::uint32_t> turn(pass_.turns[pass_.index_of(tile)]);
    while (turn.load(std::memory_order_acquire) != mine) std::this_thread::yield();

    float* const sum = pass_.dq_sum_of(tile).data;
    const float* const share = dq_.row(0);
    const std::int64_t count = tile.rows.size() * problem_.d;
    for (std::int64_t i = 0; i < count; i += kLanes)
      store(load(sum + i) + load(share + i), sum + i);
    turn.store(mine + 1, std::memory_order_release);
  }

  const BackwardPass& pass_;
  const fmha_problem& problem_;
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
    const Sink dq = {pass_.buffers.dq, {problem.output_type, problem.dq, problem.d}};
    dq.write(tile.head, tile.rows, pass_.dq_sum_of(tile), pass_.gradient_scale);
  }

 private:
  const BackwardPass& pass_;
};

}  // namespace

std::uint64_t backward_workspace_bytes(const fmha_problem& problem) {
  const std::int64_t rows = problem.b * problem.h * problem.s;
  return sizeof(float) * rows * (problem.d + 1) + sizeof(std::uint32_t) * query_tile_count(problem);
}

void backward(const Pass& pass) {
  const fmha_problem& problem = pass.problem;
  const BackwardPass job(pass);
  run_tasks<DeltaWorker>(job, query_tile_count(problem));
  run_tasks<GradientWorker>(job, problem.b * problem.h_k * tile_count(problem.s_k, kResident));
  run_tasks<DqWorker>(job, query_tile_count(problem));
}

}  // namespace fmha::cpu
