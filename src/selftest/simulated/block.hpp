// What both passes of the simulated kernel do to a block of scores.
#pragma once

#include "backends/cpu/dropout.hpp"
#include "backends/cpu/pass.hpp"
#include "backends/cpu/scorer.hpp"
#include "backends/cpu/simd.hpp"
#include "selftest/simulated/kernel.hpp"

namespace fmha::selftest {

// Queries and keys in a block. A row of a block is a query.
inline constexpr std::int64_t kTile = 64;

// One call. A task is one tile of one head of one sequence.
class Job {
 public:
  struct Task {
    cpu::Sequence sequence;
    std::int64_t head;
    cpu::Range rows;  // may be empty
  };

  Job(const fmha_problem& given, const fmha_buffers& buffers, Flaw flaw);

  std::int64_t query_tasks() const;
  std::int64_t key_tasks() const;
  Task query_task(std::int64_t index) const;
  Task key_task(std::int64_t index) const;

  // The blocks of a query task that have a visible score.
  std::vector<cpu::Block> blocks_of_queries(const Task& task) const;

  fmha_problem problem;
  backends::Sequences sequences;
  int threads;
  cpu::Pass pass;
  Flaw flaw;
};

// A block's scores in base 2, with -inf for the hidden ones and past the keys.
class Scores {
 public:
  explicit Scores(const Job& job);

  void compute(const cpu::Block& block);

  cpu::Tile& tile() { return scores_; }
  cpu::Floats kept(std::int64_t row, std::int64_t lane) const;  // 1, or 0 where it is dropped
  cpu::Floats cap_slope(std::int64_t row, std::int64_t lane) const;

 private:
  void mask(const cpu::Block& block, std::int64_t row);

  const Job& job_;
  cpu::Scorer scorer_;
  cpu::DropoutMask dropout_;
  cpu::Tile q_, k_, scores_;
};

// An fp32 sum of kTile rows.
class Accumulator {
 public:
  // A narrow one is rounded to 16 bits after every 16 terms, as half-precision tensor cores do it.
  Accumulator(const Job& job, std::int64_t columns, bool narrow);

  cpu::Tile& tile() { return sum_; }

  // Adds `weights` times these rows of the source.
  void add(cpu::View weights, const cpu::Source& source, cpu::Head head, cpu::Range rows);

 private:
  fmha_type type_;
  bool narrow_;
  cpu::Tile operand_, sum_;
};

// Replaces each register x of a row by change(x, lane).
void update_row(cpu::Tile& tile, std::int64_t row, auto change) {
  float* const values = tile.row(row);
  for (std::int64_t lane = 0; lane < tile.columns(); lane += cpu::kLanes) {
    cpu::store(change(cpu::load(values + lane), lane), values + lane);
  }
}

// To that type, but still as floats.
cpu::Floats convert(fmha_type type, cpu::Floats x, bool truncating);

// The same for a weight or a dS. With 8 bits, `level` is the code that stands for 1; 0 is a scale
// so well chosen that nothing underflows or saturates.
cpu::Floats convert_scaled(fmha_type type, cpu::Floats x, float level, bool truncating);

inline constexpr float kWeightLevel = 256;

}  // namespace fmha::selftest
