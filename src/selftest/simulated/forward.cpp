#include <array>
#include <cmath>
#include <numbers>

#include "selftest/simulated/block.hpp"

namespace fmha::selftest {
namespace {

using cpu::Floats;
using cpu::kInfinity;

class ForwardWorker {
 public:
  explicit ForwardWorker(const Job& job)
      : job_(job),
        type_(job.problem.input_type),
        scores_(job),
        output_(job, job.problem.d_v, has(Flaw::kNarrowOutputSum)),
        whole_output_(kTile, job.problem.d_v) {}

  void run(std::int64_t index) {
    const Job::Task task = job_.query_task(index);
    if (task.rows.size() <= 0) return;
    const std::int64_t splits = std::max(job_.problem.num_splits, 1);
    const std::int64_t length = cpu::round_up(cpu::tile_count(task.sequence.keys, splits), kTile);
    // A key past the end is loaded as zeros, so it has a score of 0 and adds nothing to O.
    whole_softmax_.fill(has(Flaw::kCountedPaddingKey) ? Softmax{0, 1} : Softmax{});
    whole_output_.fill(0);
    for (std::int64_t split = 0; split < splits; ++split) {
      attend(task, {split * length, (split + 1) * length});
      if (has(Flaw::kDroppedSplit) && split == splits / 2) continue;
      for (std::int64_t row = 0; row < task.rows.size(); ++row) combine(row);
    }
    finish(task);
  }

 private:
  struct Softmax {
    float maximum = -kInfinity, sum = 0;
  };

  bool has(Flaw flaw) const { return job_.flaw == flaw; }

  // One split of the keys.
  void attend(const Job::Task& task, cpu::Range keys) {
    softmax_.fill({});
    output_.tile().fill(0);
    for (const cpu::Block& block : job_.blocks_of_queries(task)) {
      if (block.keys.begin < keys.begin || block.keys.begin >= keys.end) continue;
      scores_.compute(block);
      const bool rescales = !has(Flaw::kMissedRescale) || block.keys.end < task.sequence.keys;
      for (std::int64_t row = 0; row < kTile; ++row) absorb(row, rescales);
      output_.add(scores_.tile().view(), job_.pass.v,
                  task.sequence.key_head(task.head / job_.pass.group), value_rows(block));
    }
  }

  void combine(std::int64_t row) {
    Softmax& whole = whole_softmax_[row];
    const Softmax own = softmax_[row];
    const float top = std::max(whole.maximum, own.maximum);
    const float origin = top == -kInfinity && !has(Flaw::kEmptySplitNan) ? 0 : top;
    const float kept = has(Flaw::kUnscaledSplits) ? 1 : std::exp2(whole.maximum - origin);
    const float share = has(Flaw::kUnscaledSplits) ? 1 : std::exp2(own.maximum - origin);
    whole = {top, whole.sum * kept + own.sum * share};
    update_row(whole_output_, row, [&](Floats x, std::int64_t lane) {
      return x * kept + cpu::load(output_.tile().row(row) + lane) * share;
    });
  }

  // Turns a row of scores into rounded weights.
  void absorb(std::int64_t row, bool rescales_output) {
    auto& [maximum, sum] = softmax_[row];
    const float* const scores = scores_.tile().row(row);
    const float top = std::max(maximum, *std::max_element(scores, scores + kTile));
    const float origin = top == -kInfinity ? 0 : top;
    const float correction = std::exp2(maximum - origin);
    Floats sums{};
    update_row(scores_.tile(), row, [&](Floats score, std::int64_t lane) {
      const Floats weight = cpu::exp2(score - origin);
      const Floats kept = weight * scores_.kept(row, lane);
      sums += has(Flaw::kSumAfterDropout) ? kept : weight;
      return convert_scaled(type_, kept, kWeightLevel, has(Flaw::kTruncatedWeights));
    });
    maximum = top;
    sum *= correction;
    for (std::int64_t lane = 0; lane < cpu::kLanes; ++lane) sum += sums[lane];
    if (!rescales_output) return;
    update_row(output_.tile(), row, [&](Floats x, std::int64_t) { return x * correction; });
  }

  cpu::Range value_rows(const cpu::Block& block) const {
    const cpu::Range keys = block.keys;
    // A race that one block of the whole launch loses: its V has not yet replaced the one before.
    if (has(Flaw::kStaleStage) && block.queries.begin == 3 * kTile && keys.begin == 2 * kTile) {
      return {keys.begin - kTile, keys.end - kTile};
    }
    if (!has(Flaw::kPaddingTimesZero)) return keys;
    return cpu::tile_at(keys.begin, kTile, job_.problem.s_k - block.sequence.first_key);
  }

  void finish(const Job::Task& task) {
    const cpu::Scales& scales = job_.pass.scales;
    const auto gain = static_cast<float>((has(Flaw::kNoDropoutGain) ? 1 : job_.pass.drop_gain) *
                                         scales.v / scales.o);
    const fmha_type type = job_.problem.output_type;
    for (std::int64_t row = 0; row < task.rows.size(); ++row) {
      const float sum = whole_softmax_[row].sum;
      const float inverse = sum == 0 && !has(Flaw::kZeroOverZero) ? 0 : gain / sum;
      update_row(whole_output_, row, [&](Floats x, std::int64_t) {
        return convert(type, x * inverse, has(Flaw::kTruncatedOutput));
      });
    }
    const cpu::Head head = task.sequence.query_head(task.head);
    const cpu::Sink o = {job_.pass.buffers.o, {type, job_.problem.o, job_.problem.d_v}};
    o.write(head, task.rows, whole_output_.view());

    if (job_.problem.write_lse == 0) return;
    float* const lse = job_.pass.buffers.lse + job_.pass.row_index(head, task.rows.begin);
    for (std::int64_t row = 0; row < task.rows.size(); ++row)
      lse[row] = lse_of(whole_softmax_[row]);
  }

  float lse_of(Softmax row) const {
    if (row.sum == 0) return has(Flaw::kPositiveEmptyLse) ? kInfinity : -kInfinity;
    const float in_base_2 =
        row.maximum + std::log2(row.sum * (has(Flaw::kWeightScaleInLse) ? kWeightLevel : 1));
    if (has(Flaw::kLseInBase2)) return in_base_2;
    const float lse = in_base_2 * std::numbers::ln2_v<float>;
    return has(Flaw::kNarrowLse) ? cpu::nearest(job_.pass.wide_type, lse) : lse;
  }

  const Job& job_;
  fmha_type type_;
  Scores scores_;
  Accumulator output_;  // of the current split
  cpu::Tile whole_output_;
  std::array<Softmax, kTile> softmax_, whole_softmax_;
};

}  // namespace

void simulate_forward(const fmha_problem& problem, const fmha_buffers& buffers, Flaw flaw) {
  const Job job(problem, buffers, flaw);
  cpu::run_tasks<ForwardWorker>(job, job.query_tasks());
}

}  // namespace fmha::selftest
