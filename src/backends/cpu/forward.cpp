// Flash attention forward. A task is one tile of queries, and works on transposes: S^T = K Q^T and
// O^T += V^T P^T, so that a query keeps to one vector lane.
#include <cmath>

#include "backends/cpu/dropout.hpp"
#include "backends/cpu/pass.hpp"
#include "backends/cpu/scorer.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/cpu/tile.hpp"

namespace fmha::cpu {
namespace {

// Every sequence has as many as the longest, of which some may be empty.
std::int64_t tiles_per_head(const Pass& pass) {
  return tile_count(pass.sequences.most_queries(), kResident);
}

class ForwardWorker {
 public:
  explicit ForwardWorker(const Pass& pass)
      : pass_(pass),
        problem_(pass.problem),
        scorer_(pass),
        mask_(pass),
        q_(problem_.d, kResident),
        k_(kStreamed, problem_.d),
        v_(kStreamed, problem_.d_v),
        scores_(kStreamed, kResident),
        output_(problem_.d_v, kResident),
        maximum_(1, kResident),
        sum_(1, kResident) {}

  void run(std::int64_t task) {
    const std::int64_t tiles = tiles_per_head(pass_);
    const Sequence sequence = pass_.sequence(task / tiles / problem_.h);
    const Head head = sequence.query_head(task / tiles % problem_.h);
    // Last tile first: under a causal mask it is the longest.
    const Range queries =
        tile_at((tiles - 1 - task % tiles) * kResident, kResident, sequence.queries);
    if (queries.size() <= 0) return;

    pass_.q.read(head, queries, q_.transposed(), pass_.sign);
    output_.fill(0);
    maximum_.fill(-kInfinity);
    sum_.fill(0);
    const Range visible = sequence.band.keys_seen_by(queries);
    for (std::int64_t key = visible.begin; key < visible.end; key += kStreamed) {
      attend({sequence, head.index, queries, tile_at(key, kStreamed, visible.end)});
    }
    finish(head, queries);
  }

 private:
  void attend(const Block& block) {
    const auto& [sequence, head, queries, keys] = block;
    const Head kv_head = sequence.key_head(head / pass_.group);
    pass_.k.read(kv_head, keys, k_.view());
    multiply({keys.size(), queries.size(), problem_.d}, k_.view(), q_, scores_);
    scorer_.score(block, scores_);
    for (std::int64_t key = keys.begin; key < keys.end; ++key) {
      scores_.hide_outside(key - keys.begin, queries, sequence.band.queries_seeing({key, key + 1}));
    }
    for (std::int64_t lane = 0; lane < queries.size(); lane += kLanes) absorb(lane, keys.size());
    if (pass_.drops) drop(block);
    pass_.v.read(kv_head, keys, v_.view());
    multiply_add({problem_.d_v, queries.size(), keys.size()}, v_.transposed(), scores_, output_);
  }

  // The online softmax for one register of queries: turns their scores into rounded weights.
  void absorb(std::int64_t lane, std::int64_t keys) {
    const fmha_type type = problem_.input_type;
    const float scale = pass_.scale_log2;
    float* const scores = scores_.row(0) + lane;
    float* const output = output_.row(0) + lane;

    const Floats before = load(maximum_.row(0) + lane);
    Floats maximum = before;
    for (std::int64_t key = 0; key < keys; ++key) {
      maximum = at_least(maximum, load(scores + key * kResident));
    }
    store(maximum, maximum_.row(0) + lane);
    const Floats origin = maximum == -kInfinity ? Floats{} : maximum;

    Floats sum{};
    for (std::int64_t key = 0; key < keys; ++key) {
      const Floats weight = exp2((load(scores + key * kResident) - origin) * scale);
      sum += weight;
      store(round_to(type, weight), scores + key * kResident);
    }

    const Floats correction = exp2((before - origin) * scale);
    store(load(sum_.row(0) + lane) * correction + sum, sum_.row(0) + lane);
    const std::int64_t columns = problem_.d_v;
    for (std::int64_t column = 0; column < columns; ++column) {
      store(load(output + column * kResident) * correction, output + column * kResident);
    }
  }

  void drop(const Block& block) {
    mask_.draw(block);
    for (std::int64_t key = 0; key < block.keys.size(); ++key) {
      float* const weights = scores_.row(key);
      for (std::int64_t lane = 0; lane < block.queries.size(); lane += kLanes) {
        store(load(weights + lane) * load(mask_.row(key) + lane), weights + lane);
      }
    }
  }

  void finish(Head head, Range queries) {
    for (std::int64_t lane = 0; lane < queries.size(); lane += kLanes) {
      const Floats sum = load(sum_.row(0) + lane);
      const Floats inverse = sum == 0 ? Floats{} : pass_.drop_gain / sum;
      for (std::int64_t column = 0; column < problem_.d_v; ++column) {
        store(load(output_.row(column) + lane) * inverse, output_.row(column) + lane);
      }
    }
    const Sink o = {pass_.buffers.o, {problem_.output_type, problem_.o, problem_.d_v}};
    o.write(head, queries, output_.transposed());

    if (problem_.write_lse == 0) return;
    float* const lse = pass_.buffers.lse + pass_.row_index(head, queries.begin);
    for (std::int64_t i = 0; i < queries.size(); ++i) {
      const double sum = sum_.row(0)[i];
      const double top = maximum_.row(0)[i] * pass_.exact_scale;
      lse[i] = sum == 0 ? -kInfinity : static_cast<float>(top + std::log(sum));
    }
  }

  const Pass& pass_;
  const fmha_problem& problem_;
  Scorer scorer_;
  DropoutMask mask_;
  Tile q_, k_, v_, scores_, output_;
  Tile maximum_;  // of the scores so far, before `pass_.scale`
  Tile sum_;      // of the weights before rounding and dropout
};

}  // namespace

void forward(const Pass& pass) {
  run_tasks<ForwardWorker>(pass, pass.sequences.size() * pass.problem.h * tiles_per_head(pass));
}

}  // namespace fmha::cpu
