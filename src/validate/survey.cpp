#include "validate/survey.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <utility>

#include "tensors/guarded_buffer.hpp"
#include "validate/tally.hpp"

namespace fmha {
namespace {

// It reads first, so that threads do not fight over a line that is marked already.
void mark(Marks& marks, std::int64_t index) {
  const std::atomic_ref<std::uint8_t> flag(marks[index]);
  if (flag.load(std::memory_order_relaxed) == 0) flag.store(1, std::memory_order_relaxed);
}

// A backend does not say how it tiles a tensor. This takes the largest usual tile that cuts it.
bool in_last_tile(std::int64_t row, std::int64_t length) {
  for (const std::int64_t tile : {128, 64, 32, 16}) {
    if (length > tile) return row / tile == (length - 1) / tile;
  }
  return false;
}

class Surveyor {
 public:
  Surveyor(const Tensor& got, const reference::Expected& want, const Rule& rule,
           std::span<const RowSpan> sequences, const Tensor* over_zeros)
      : got_(got),
        over_zeros_(over_zeros),
        shape_(got.shape()),
        want_(want),
        rule_(rule),
        sequences_(sequences) {
    found_.batches.resize(shape_.batch);
    found_.heads.resize(shape_.heads);
    found_.rows.resize(shape_.rows);
    found_.columns.resize(shape_.columns);
    if (std::ssize(sequences) > shape_.batch) found_.sequences.resize(sequences.size());
  }

  Survey run() && {
    for_each_chunk(shape_, [&](const Chunk& chunk) {
      got_.read_rows(chunk.first_row, chunk.values);
      const std::vector<std::byte> row(shape_.row_bytes());
      Part part{.stored = row, .over_zeros = row};
      for (std::int64_t i = 0; i < std::ssize(chunk.values) / shape_.columns; ++i) {
        visit_row(chunk.first_row + i, &chunk.values[i * shape_.columns], part);
      }
      add(part);
    });
    return std::move(found_);
  }

 private:
  struct Part {
    std::vector<std::byte> stored, over_zeros;  // one row's bytes
    Outlier worst = {};
    Census census = {};
  };

  void visit_row(std::int64_t row, const float* values, Part& part) {
    got_.copy_row(row, shape_.columns, part.stored.data());
    if (over_zeros_ != nullptr) over_zeros_->copy_row(row, shape_.columns, part.over_zeros.data());
    const std::int64_t bad_before = part.census.bad;
    for (std::int64_t column = 0; column < shape_.columns; ++column) {
      const std::int64_t index = row * shape_.columns + column;
      const float sigma = want_.sigma[index];
      if (sigma == HUGE_VALF) continue;
      const double got = values[column];
      const double want = want_.value[index];
      const double excess = excess_of(got, want, sigma, rule_);
      if (excess > part.worst.excess) part.worst = {index, got, want, sigma, excess};
      if (excess <= 1) continue;
      mark(found_.columns, column);
      ++part.census.bad;
      if (got == 0) ++part.census.zeros;
      if (std::isnan(got))
        ++(is_unwritten(part, column) ? part.census.unwritten : part.census.nans);
    }
    if (part.census.bad > bad_before) mark_row(row, part.census);
  }

  bool is_unwritten(const Part& part, std::int64_t column) const {
    const std::size_t size = size_of(shape_.element);
    const auto holds = [&](std::span<const std::byte> row, std::byte filler) {
      return std::ranges::all_of(row.subspan(column * size, size),
                                 [&](std::byte value) { return value == filler; });
    };
    return holds(part.stored, kPoison) && holds(part.over_zeros, std::byte{0});
  }

  void mark_row(std::int64_t number, Census& census) {
    const std::int64_t batch = number / shape_.rows / shape_.heads;
    const std::int64_t row = number % shape_.rows;
    mark(found_.batches, batch);
    mark(found_.heads, number / shape_.rows % shape_.heads);
    mark(found_.rows, row);

    RowSpan own{batch, 0, shape_.rows};
    const auto start = [](const RowSpan& span) { return std::pair(span.batch, span.first); };
    const auto next = std::ranges::upper_bound(sequences_, std::pair(batch, row), {}, start);
    if (next != sequences_.begin()) {
      own = next[-1];
      if (!found_.sequences.empty()) mark(found_.sequences, next - sequences_.begin() - 1);
    }
    if (!in_last_tile(row - own.first, own.rows)) ++census.before_last_tile;
  }

  void add(const Part& part) {
    const std::lock_guard lock(mutex_);
    const auto rank = [](const Outlier& one) { return std::pair(one.excess, -one.index); };
    if (rank(part.worst) > rank(found_.worst)) found_.worst = part.worst;
    for (const auto count : {&Census::bad, &Census::unwritten, &Census::nans, &Census::zeros,
                             &Census::before_last_tile}) {
      found_.census.*count += part.census.*count;
    }
  }

  const Tensor& got_;
  const Tensor* over_zeros_;
  const Shape& shape_;
  const reference::Expected& want_;
  const Rule& rule_;
  std::span<const RowSpan> sequences_;
  std::mutex mutex_;
  Survey found_;
};

}  // namespace

Survey survey(const Tensor& got, const reference::Expected& want, const Rule& rule,
              std::span<const RowSpan> sequences, const Tensor* over_zeros) {
  return Surveyor(got, want, rule, sequences, over_zeros).run();
}

}  // namespace fmha
