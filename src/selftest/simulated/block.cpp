#include "selftest/simulated/block.hpp"

#include <algorithm>
#include <numbers>

#include "fmha/boundary.hpp"

namespace fmha::selftest {
namespace {

using cpu::Floats;
using cpu::tile_at;
using cpu::tile_count;

// The cpu backend's parts then lay a block out with a row for each query.
fmha_problem with_queries_as_rows(fmha_problem problem) {
  problem.direction = FMHA_BACKWARD;
  return problem;
}

// By fmha_type, the bits of a float that it has.
constexpr std::uint32_t kKeptBits[] = {0xffffe000, 0xffff0000, 0xfff00000, 0xffe00000};

Floats truncated(fmha_type type, Floats x) {
  return cpu::from_bits(cpu::bits_of(x) & kKeptBits[type]);
}

}  // namespace

Floats convert(fmha_type type, Floats x, bool truncating) {
  if (truncating) x = truncated(type, x);
  if (!backends::is_narrow(type)) return cpu::round_to(type, x);
  for (std::int64_t lane = 0; lane < cpu::kLanes; ++lane) x[lane] = cpu::nearest(type, x[lane]);
  return x;
}

Floats convert_scaled(fmha_type type, Floats x, float level, bool truncating) {
  if (!backends::is_narrow(type)) return convert(type, x, truncating);
  if (level > 0) return convert(type, x * level, truncating) / level;
  const std::uint32_t half = truncating ? 0 : (~kKeptBits[type] + 1) / 2;
  return truncated(type, cpu::from_bits(cpu::bits_of(x) + half));
}

Job::Job(const fmha_problem& given, const fmha_buffers& buffers, Flaw flaw)
    : problem(with_queries_as_rows(given)),
      sequences(problem),
      threads(omp_get_max_threads()),
      pass(problem, sequences, buffers, threads),
      flaw(flaw) {}

std::int64_t Job::query_tasks() const {
  return sequences.size() * problem.h * tile_count(sequences.most_queries(), kTile);
}

std::int64_t Job::key_tasks() const {
  return sequences.size() * problem.h_k * tile_count(sequences.most_keys(), kTile);
}

Job::Task Job::query_task(std::int64_t index) const {
  const std::int64_t heads = sequences.size() * problem.h;
  const cpu::Sequence sequence = pass.sequence(index % heads / problem.h);
  return {sequence, index % problem.h, tile_at(index / heads * kTile, kTile, sequence.queries)};
}

Job::Task Job::key_task(std::int64_t index) const {
  const std::int64_t heads = sequences.size() * problem.h_k;
  const cpu::Sequence sequence = pass.sequence(index % heads / problem.h_k);
  return {sequence, index % problem.h_k, tile_at(index / heads * kTile, kTile, sequence.keys)};
}

std::vector<cpu::Block> Job::blocks_of_queries(const Task& task) const {
  const cpu::Range seen = task.sequence.band.keys_seen_by(task.rows);
  std::vector<cpu::Block> blocks;
  for (std::int64_t key = seen.begin / kTile * kTile; key < seen.end; key += kTile) {
    blocks.push_back(
        {task.sequence, task.head, task.rows, tile_at(key, kTile, task.sequence.keys)});
  }
  return blocks;
}

Scores::Scores(const Job& job)
    : job_(job),
      scorer_(job.pass),
      dropout_(job.pass),
      q_(kTile, job.problem.d),
      k_(job.problem.d, kTile),
      scores_(kTile, kTile) {}

void Scores::compute(const cpu::Block& block) {
  const cpu::Pass& pass = job_.pass;
  pass.q.read(block.query_head(), block.queries, q_.view(), pass.sign);
  pass.k.read(block.sequence.key_head(block.head / pass.group), block.keys, k_.transposed());
  cpu::multiply({kTile, kTile, job_.problem.d}, q_.view(), k_, scores_);
  scorer_.score(block, scores_);
  const bool narrow = job_.flaw == Flaw::kNarrowScores;
  for (std::int64_t row = 0; row < kTile; ++row) {
    update_row(scores_, row, [&](Floats x, std::int64_t) {
      return (narrow ? cpu::round_to(pass.wide_type, x) : x) * pass.scale_log2;
    });
    mask(block, row);
  }
  if (!pass.drops) return;
  const std::int64_t head = job_.flaw == Flaw::kOneMaskForAllHeads ? 0 : block.head;
  dropout_.draw({block.sequence, head, block.queries, block.keys});
}

void Scores::mask(const cpu::Block& block, std::int64_t row) {
  const std::int64_t query = block.queries.begin + row;
  const cpu::Range seen = query < block.queries.end
                              ? block.sequence.band.keys_seen_by({query, query + 1})
                              : cpu::Range{};
  scores_.hide_outside(row, {block.keys.begin, block.keys.begin + kTile}, seen);

  if (job_.flaw != Flaw::kFiniteMask && job_.flaw != Flaw::kMaskBeforeCap) return;
  const double hidden = job_.flaw == Flaw::kFiniteMask ? -5e4 : -job_.problem.soft_cap;
  std::replace(scores_.row(row), scores_.row(row) + block.keys.size(), -cpu::kInfinity,
               static_cast<float>(hidden * std::numbers::log2e));
}

Floats Scores::kept(std::int64_t row, std::int64_t lane) const {
  return job_.pass.drops ? cpu::load(dropout_.row(row) + lane) : cpu::splat(1);
}

Floats Scores::cap_slope(std::int64_t row, std::int64_t lane) const {
  return job_.pass.has_slope ? cpu::load(scorer_.slope(row) + lane) : cpu::splat(1);
}

Accumulator::Accumulator(const Job& job, std::int64_t columns, bool narrow)
    : type_(job.pass.wide_type), narrow_(narrow), operand_(kTile, columns), sum_(kTile, columns) {}

void Accumulator::add(cpu::View weights, const cpu::Source& source, cpu::Head head,
                      cpu::Range rows) {
  const std::int64_t step = narrow_ ? 16 : kTile;
  for (std::int64_t first = rows.begin; first < rows.end; first += step) {
    const cpu::Range part = tile_at(first, step, rows.end);
    source.read(head, part, operand_.view());
    const cpu::View terms = {&weights(0, first - rows.begin), weights.row_step,
                             weights.column_step};
    cpu::multiply_add({kTile, sum_.columns(), part.size()}, terms, operand_, sum_);
    for (std::int64_t row = 0; narrow_ && row < kTile; ++row) {
      update_row(sum_, row, [&](Floats x, std::int64_t) { return cpu::round_to(type_, x); });
    }
  }
}

}  // namespace fmha::selftest
