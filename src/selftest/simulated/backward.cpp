// Two sweeps, as in kernels that have no atomics: one over tiles of queries for delta, dQ and
// dbias, and then one over tiles of keys for dK and dV.
#include <numbers>
#include <numeric>

#include "selftest/simulated/block.hpp"

namespace fmha::selftest {
namespace {

using cpu::Floats;

struct BackwardJob : Job {
  BackwardJob(const fmha_problem& given, const fmha_buffers& buffers, Flaw flaw)
      : Job(given, buffers, flaw),
        d_o{buffers.d_o, {problem.input_type, problem.d_o, problem.d_v}},
        scale(static_cast<float>(problem.scale)),
        ds_scale(static_cast<float>(pass.scales.d_o * pass.scales.v)),
        delta(std::make_unique<float[]>(problem.b * problem.h * problem.s)) {}

  cpu::Sink sink(void* data, fmha_strides strides, std::int64_t columns) const {
    return {data, {pass.wide_type, strides, columns}};
  }

  float from_ds(double factor) const { return static_cast<float>(ds_scale * factor); }

  cpu::Source d_o;
  float scale;
  float ds_scale;                  // of the codes that dS is made from
  std::unique_ptr<float[]> delta;  // rowsum(dO * O), dense as LSE
};

// A block's rounded P and dS, and its dbias.
class Gradients {
 public:
  explicit Gradients(const BackwardJob& job)
      : job_(job),
        scores_(job),
        d_o_(kTile, job.problem.d_v),
        v_(job.problem.d_v, kTile),
        ds_(kTile, kTile),
        dbias_(kTile, kTile) {}

  void compute(const cpu::Block& block) {
    const cpu::Pass& pass = job_.pass;
    scores_.compute(block);
    job_.d_o.read(block.query_head(), block.queries, d_o_.view());
    pass.v.read(block.sequence.key_head(block.head / pass.group), block.keys, v_.transposed());
    cpu::multiply({kTile, kTile, job_.problem.d_v}, d_o_.view(), v_, ds_);
    const std::int64_t first = pass.row_index(block.query_head(), block.queries.begin);
    for (std::int64_t row = 0; row < block.queries.size(); ++row) {
      weigh(row, pass.buffers.lse[first + row], job_.delta[first + row]);
    }
  }

  cpu::Tile& p() { return scores_.tile(); }
  const cpu::Tile& ds() const { return ds_; }
  const cpu::Tile& dbias() const { return dbias_; }

 private:
  void weigh(std::int64_t row, float lse, float delta) {
    const Flaw flaw = job_.flaw;
    const fmha_type type = job_.problem.input_type;
    const float origin = lse == -cpu::kInfinity ? 0 : lse * std::numbers::log2e_v<float>;
    update_row(p(), row, [&](Floats score, std::int64_t lane) {
      const Floats weight = cpu::exp2(cpu::at_most(score - origin, Floats{}));
      const Floats kept = scores_.kept(row, lane);
      Floats dp = cpu::load(ds_.row(row) + lane);
      if (flaw != Flaw::kUndroppedDp) dp *= kept * job_.pass.drop_gain;
      Floats ds = weight * (dp - delta);
      cpu::store(ds, dbias_.row(row) + lane);
      if (flaw != Flaw::kNoCapSlope) ds *= scores_.cap_slope(row, lane);
      cpu::store(convert_scaled(type, ds, 0, flaw == Flaw::kTruncatedDs), ds_.row(row) + lane);
      return convert_scaled(type, weight * kept, flaw == Flaw::kUnscaledWeights ? 1 : kWeightLevel,
                            false);
    });
  }

  const BackwardJob& job_;
  Scores scores_;
  cpu::Tile d_o_, v_, ds_, dbias_;
};

class QueryWorker {
 public:
  explicit QueryWorker(const BackwardJob& job)
      : job_(job),
        problem_(job.problem),
        gradients_(job),
        dq_(job, problem_.d, false),
        o_(kTile, problem_.d_v),
        d_o_(kTile, problem_.d_v) {}

  void run(std::int64_t index) {
    const Job::Task task = job_.query_task(index);
    if (task.rows.size() <= 0) return;
    const fmha_buffers& buffers = job_.pass.buffers;
    const cpu::Head head = task.sequence.query_head(task.head);
    const cpu::Sink dbias = job_.sink(buffers.dbias, problem_.dbias, problem_.bias_columns);
    find_delta(head, task.rows);
    if (problem_.write_dbias != 0 && job_.flaw != Flaw::kHiddenDbiasUnwritten) {
      float zero = 0;
      dbias.write(head, task.rows, {&zero, 0, 0});
    }
    dq_.tile().fill(0);
    for (const cpu::Block& block : job_.blocks_of_queries(task)) {
      gradients_.compute(block);
      dq_.add(gradients_.ds().view(), job_.pass.k,
              task.sequence.key_head(task.head / job_.pass.group), block.keys);
      if (problem_.write_dbias == 0) continue;
      dbias.write(head, task.rows, block.keys, gradients_.dbias().view(),
                  job_.from_ds(job_.flaw == Flaw::kScaledDbias ? job_.scale : 1));
    }
    job_.sink(buffers.dq, problem_.dq, problem_.d)
        .write(head, task.rows, dq_.tile().view(), job_.from_ds(job_.scale * job_.pass.scales.k));
  }

 private:
  void find_delta(cpu::Head head, cpu::Range rows) {
    const cpu::Source o = {job_.pass.buffers.o, {problem_.output_type, problem_.o, problem_.d_v}};
    o.read(head, rows, o_.view(), static_cast<float>(job_.pass.scales.o / job_.pass.scales.v));
    job_.d_o.read(head, rows, d_o_.view());
    for (std::int64_t row = 0; row < rows.size(); ++row) {
      job_.delta[job_.pass.row_index(head, rows.begin + row)] =
          std::inner_product(o_.row(row), o_.row(row + 1), d_o_.row(row), 0.0F);
    }
  }

  const BackwardJob& job_;
  const fmha_problem& problem_;
  Gradients gradients_;
  Accumulator dq_;
  cpu::Tile o_, d_o_;
};

class KeyWorker {
 public:
  explicit KeyWorker(const BackwardJob& job)
      : job_(job),
        problem_(job.problem),
        gradients_(job),
        dk_(job, problem_.d, job.flaw == Flaw::kNarrowKeySums),
        dv_(job, problem_.d_v, job.flaw == Flaw::kNarrowKeySums) {}

  void run(std::int64_t index) {
    const Job::Task task = job_.key_task(index);
    if (task.rows.size() <= 0) return;
    dk_.tile().fill(0);
    dv_.tile().fill(0);
    for (std::int64_t member = 0; member < job_.pass.group; ++member) {
      add_head(task, task.head * job_.pass.group + member);
    }
    const fmha_buffers& buffers = job_.pass.buffers;
    const cpu::Head head = task.sequence.key_head(task.head);
    job_.sink(buffers.dk, problem_.dk, problem_.d)
        .write(
            head, task.rows, dk_.tile().view(),
            job_.from_ds((job_.flaw == Flaw::kUnscaledDk ? 1 : job_.scale) * job_.pass.scales.q));
    job_.sink(buffers.dv, problem_.dv, problem_.d_v)
        .write(head, task.rows, dv_.tile().view(),
               static_cast<float>(job_.pass.drop_gain * job_.pass.scales.d_o));
  }

 private:
  void add_head(const Job::Task& task, std::int64_t head) {
    const cpu::Range seeing = task.sequence.band.queries_seeing(task.rows);
    const std::int64_t end = seeing.end - (job_.flaw == Flaw::kSkippedQueryTile ? kTile : 0);
    for (std::int64_t query = seeing.begin; query < end; query += kTile) {
      const cpu::Block block = {task.sequence, head, cpu::tile_at(query, kTile, seeing.end),
                                task.rows};
      gradients_.compute(block);
      dk_.add(gradients_.ds().transposed(), job_.pass.q, block.query_head(), block.queries);
      dv_.add(gradients_.p().transposed(), job_.d_o, block.query_head(), block.queries);
    }
  }

  const BackwardJob& job_;
  const fmha_problem& problem_;
  Gradients gradients_;
  Accumulator dk_, dv_;
};

}  // namespace

void simulate_backward(const fmha_problem& problem, const fmha_buffers& buffers, Flaw flaw) {
  const BackwardJob job(problem, buffers, flaw);
  cpu::run_tasks<QueryWorker>(job, job.query_tasks());
  cpu::run_tasks<KeyWorker>(job, job.key_tasks());
}

}  // namespace fmha::selftest
