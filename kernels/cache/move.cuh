// Moves rows of Q, K and V into and out of a cache, in any layouts, and turns them by RoPE on the
// way. A thread takes eight columns at a time.
#pragma once

#include "cache/params.hpp"
#include "target/fp8.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// `Word` holds one element.
template <class Word>
class Mover {
  using Eight = Vector<Word, 8>;

  struct Row {
    Word* data;
    int64_t step;

    FMHA_DEVICE Row(const cache::Tensor& tensor, int head, cache::Spot spot)
        : data(static_cast<Word*>(const_cast<void*>(tensor.data)) +
               spot.entry * tensor.strides.batch + head * tensor.strides.head +
               spot.row * tensor.strides.row),
          step(tensor.strides.column) {}

    FMHA_DEVICE Word& operator[](int column) const { return data[column * step]; }

    FMHA_DEVICE Eight read(int column) const {
      if (step == 1) return *reinterpret_cast<const Eight*>(data + column);
      Eight values;
      FMHA_UNROLL
      for (int i = 0; i < 8; ++i) values[i] = (*this)[column + i];
      return values;
    }

    FMHA_DEVICE void write(int column, const Eight& values) const {
      if (step == 1) {
        *reinterpret_cast<Eight*>(data + column) = values;
        return;
      }
      FMHA_UNROLL
      for (int i = 0; i < 8; ++i) (*this)[column + i] = values[i];
    }
  };

 public:
  static constexpr int kThreads = 256;

  FMHA_DEVICE Mover(const cache::MoveParams& params, const cache::Move& move)
      : params_(params), move_(move) {}

  FMHA_DEVICE void take(int chunk) const {
    const schedule::Found found = find(chunk);
    const schedule::Sequence& sequence = found.sequence;
    const int index = sequence.index;
    const int first = found.tile * cache::kChunkRows;
    const int rows = smaller(rows_moved(move_.route, sequence.band, params_.new_keys) - first,
                             cache::kChunkRows);
    if (rows <= 0) return;
    const cache::KeyMap keys(params_.cache, index, {sequence.batch, sequence.first_key});
    const int first_gathered =
        params_.packed_keys != nullptr ? params_.packed_keys[index] : sequence.first_key;
    const int pieces = move_.columns / 8;
    const int kept_keys = larger(sequence.band.columns - params_.new_keys, 0);

    // Neighbouring threads follow the contiguous axis.
    const bool by_columns = move_.from.strides.column != 1;
    const int inner = by_columns ? rows : pieces;
    const int outer = by_columns ? pieces : rows;
    for (int item = static_cast<int>(thread_index()); item < move_.heads * inner * outer;
         item += kThreads) {
      const int head = item / inner / outer;
      const int row = first + (by_columns ? item % inner : item / inner % outer);
      const int column = 8 * (by_columns ? item / inner % outer : item % inner);
      cache::Spot from{sequence.batch, sequence.first_query + row};
      cache::Spot to = from;
      int position = kept_keys + row;
      if (move_.route == cache::Route::kAppend) {
        from = {index, row};
        to = keys[position];
      } else if (move_.route == cache::Route::kGather) {
        from = keys[row];
        to.row = first_gathered + row;
      } else if (!params_.rotary.queries_advance) {
        position = kept_keys;
      }
      const Row source(move_.from, head, from);
      Eight values = source.read(column);
      if (move_.rotates)
        rotate(values, source, column, smaller(position, params_.rotary.last_position));
      Row(move_.to, head, to).write(column, values);
    }
  }

 private:
  FMHA_DEVICE schedule::Found find(int chunk) const {
    if (move_.route != cache::Route::kAppend) return params_.rows.find(params_.lengths, chunk);
    const int each = ceil_div(params_.new_keys, cache::kChunkRows);
    schedule::Found found{};
    found.sequence = params_.lengths.at(chunk / each);
    found.tile = chunk % each;
    return found;
  }

  FMHA_DEVICE float wide_value(uint16_t bits) const {
    return params_.type == Element::kFp16 ? unpack<Element::kFp16>(bits)[0] : unpack_bf16(bits)[0];
  }

  FMHA_DEVICE float value(Word bits) const {
    return sizeof(Word) == 1 ? unpack_codes(params_.type, bits)[0] : wide_value(bits);
  }

  FMHA_DEVICE Word rounded(float value) const {
    if constexpr (sizeof(Word) == 1) return static_cast<Word>(pack_codes(params_.type, value, 0));
    return static_cast<Word>(params_.type == Element::kFp16 ? pack<Element::kFp16>(value, 0)
                                                            : pack<Element::kBf16>(value, 0));
  }

  FMHA_DEVICE void rotate(Eight& values, const Row& source, int first, int position) const {
    const cache::Rotary& rotary = params_.rotary;
    const int pairs = rotary.dim / 2;
    FMHA_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int column = first + i;
      if (column >= rotary.dim) continue;
      const bool second = rotary.interleaved ? i % 2 == 1 : column >= pairs;
      const int pair = rotary.interleaved ? column / 2 : column - (second ? pairs : 0);
      const int partner = rotary.interleaved ? column ^ 1 : pair + (second ? 0 : pairs);
      const int64_t angle = int64_t{position} * pairs + pair;
      const float across = value(source[partner]) * wide_value(rotary.sin[angle]);
      values[i] = rounded(
          fused(value(values[i]), wide_value(rotary.cos[angle]), second ? across : -across));
    }
  }

  const cache::MoveParams& params_;
  const cache::Move& move_;
};

FMHA_DEVICE void move_rows(const cache::MoveParams& params) {
  if (params.rows.has_table()) wait_for_earlier_kernel();
  let_next_kernel_start();
  int chunk = block_index();
  FMHA_ROLLED
  for (int i = 0; i < params.move_count; ++i) {
    const cache::Move& move = params.moves[i];
    const int chunks =
        move.route == cache::Route::kAppend ? params.appended_chunks() : params.rows.positions();
    FMHA_ROLLED
    for (; chunk < chunks; chunk += params.blocks) {
      if (is_fp8(params.type)) {
        Mover<uint8_t>(params, move).take(chunk);
      } else {
        Mover<uint16_t>(params, move).take(chunk);
      }
    }
    chunk -= chunks;
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
