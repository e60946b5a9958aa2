// Moves rows of Q, K and V into and out of a cache, in any layouts. On the way it turns them by
// RoPE, rounds them into an 8-bit cache, or widens them out of one. A thread takes eight columns at
// a time.
#pragma once

#include "cache/params.hpp"
#include "target/fp8.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

inline constexpr int kMoveThreads = 256;

// `Word` holds one element.
template <class Word>
struct MovedRow {
  using Eight = Vector<Word, 8>;

  Word* data;
  int64_t step;

  FMHA_DEVICE MovedRow(const cache::Tensor& tensor, int head, cache::Spot spot)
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

template <class From, class To>
class Mover {
  static constexpr bool kNarrows = sizeof(From) > sizeof(To);
  static constexpr bool kWidens = sizeof(From) < sizeof(To);

 public:
  FMHA_DEVICE Mover(const cache::MoveParams& params, const cache::Move& move)
      : params_(params), move_(move) {}

  FMHA_DEVICE void take(const schedule::Found& found) const {
    const schedule::Sequence& sequence = found.sequence;
    const int index = sequence.index;
    const schedule::RowRange added = params_.new_keys.of(index);
    const int first = found.tile * cache::kChunkRows;
    const int rows =
        smaller(rows_moved(move_.route, sequence.band, added.count) - first, cache::kChunkRows);
    if (rows <= 0) return;
    const cache::KeyMap keys(params_.cache, index, {sequence.batch, sequence.first_key});
    const int first_gathered =
        params_.packed_keys != nullptr ? params_.packed_keys[index] : sequence.first_key;
    const int pieces = move_.columns / 8;
    const int kept_keys = larger(sequence.band.columns - added.count, 0);

    // Neighbouring threads follow the contiguous axis.
    const bool by_columns = move_.from.strides.column != 1;
    const int inner = by_columns ? rows : pieces;
    const int outer = by_columns ? pieces : rows;
    for (int item = static_cast<int>(thread_index()); item < move_.heads * inner * outer;
         item += kMoveThreads) {
      const int head = item / inner / outer;
      const int row = first + (by_columns ? item % inner : item / inner % outer);
      const int column = 8 * (by_columns ? item / inner % outer : item % inner);
      cache::Spot from{sequence.batch, sequence.first_query + row};
      cache::Spot to = from;
      int position = kept_keys + row;
      if (move_.route == cache::Route::kAppend) {
        from = {params_.new_keys.starts != nullptr ? 0 : index, added.first + row};
        to = keys[position];
        if (!params_.cache.has(to.entry)) continue;
      } else if (move_.route == cache::Route::kGather) {
        from = keys[row];
        from.entry = static_cast<int>(params_.cache.within(from.entry));
        to.row = first_gathered + row;
      } else if (!params_.rotary.queries_advance) {
        position = kept_keys;
      }
      const int owner = params_.scales.scaling == FMHA_PER_PAGE ? to.entry : index;
      const float scale = kNarrows ? scale_at(owner, head, position) : 1;
      MovedRow<To>(move_.to, head, to)
          .write(column, convert(MovedRow<From>(move_.from, head, from), column, position, scale));
    }
  }

 private:
  FMHA_DEVICE float scale_at(int owner, int head, int key) const {
    const Scales& scales = params_.scales;
    return scales.of(move_.scale) *
           (move_.scale == FMHA_SCALE_K ? scales.k : scales.v).at(owner, head, key);
  }

  template <class Word>
  static FMHA_DEVICE float value(Element type, Word bits) {
    if constexpr (sizeof(Word) == 1) return unpack_codes(type, bits)[0];
    return type == Element::kFp16 ? unpack<Element::kFp16>(bits)[0] : unpack_bf16(bits)[0];
  }

  FMHA_DEVICE To rounded(float value) const {
    return static_cast<To>(sizeof(To) == 1 ? pack_codes(move_.to.type, value, 0)
                                           : pack_wide(move_.to.type, value, 0));
  }

  FMHA_DEVICE Vector<To, 8> convert(const MovedRow<From>& source, int first, int position,
                                    float scale) const {
    const Vector<From, 8> stored = source.read(first);
    if constexpr (kWidens) {
      return __builtin_bit_cast(Vector<To, 8>, widened(__builtin_bit_cast(Codes, stored)));
    } else {
      Vector<To, 8> values{};
      if constexpr (!kNarrows) {
        values = stored;
        if (!move_.rotates) return values;
      }
      FMHA_UNROLL
      for (int i = 0; i < 8; ++i) {
        const bool turns = move_.rotates && first + i < params_.rotary.dim;
        if (!turns && !kNarrows) continue;
        float own = value(move_.from.type, stored[i]);
        if (turns) own = turned(own, source, first + i, position);
        values[i] = rounded(kNarrows ? own / scale : own);
      }
      return values;
    }
  }

  FMHA_DEVICE Piece widened(Codes codes) const {
    if (move_.to.type == Element::kBf16) return widen<Element::kE4m3>(codes);
    Piece piece;
    FMHA_UNROLL
    for (int i = 0; i < 4; ++i)
      piece[i] = widen_to_fp16<Element::kE4m3>(i % 2 == 0 ? codes[i / 2] : high_half(codes[i / 2]));
    return piece;
  }

  FMHA_DEVICE float turned(float own, const MovedRow<From>& source, int column,
                           int position) const {
    const cache::Rotary& rotary = params_.rotary;
    const int pairs = rotary.dim / 2;
    const bool second = rotary.interleaved ? (column & 1) != 0 : column >= pairs;
    const int pair = rotary.interleaved ? column / 2 : column - (second ? pairs : 0);
    const int partner = rotary.interleaved ? column ^ 1 : pair + (second ? 0 : pairs);
    const int64_t angle = int64_t{smaller(position, rotary.last_position)} * pairs + pair;
    const float across =
        value(move_.from.type, source[partner]) * value(rotary.type, rotary.sin[angle]);
    return fused(own, value(rotary.type, rotary.cos[angle]), second ? across : -across);
  }

  const cache::MoveParams& params_;
  const cache::Move& move_;
};

FMHA_DEVICE void move_chunk(const cache::MoveParams& params, const cache::Move& move, int chunk) {
  schedule::Found found{};
  if (move.route == cache::Route::kAppend) {
    const int each = ceil_div(params.new_keys.longest, cache::kChunkRows);
    found.tile = chunk % each;
    if (found.tile * cache::kChunkRows >= params.new_keys.of(chunk / each).count) return;
    found.sequence = params.lengths.at(chunk / each);
  } else {
    found = params.rows.find(params.lengths, chunk);
  }
  if (is_fp8(move.from.type) && is_fp8(move.to.type)) {
    Mover<uint8_t, uint8_t>(params, move).take(found);
  } else if (is_fp8(move.from.type)) {
    Mover<uint8_t, uint16_t>(params, move).take(found);
  } else if (is_fp8(move.to.type)) {
    Mover<uint16_t, uint8_t>(params, move).take(found);
  } else {
    Mover<uint16_t, uint16_t>(params, move).take(found);
  }
}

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
    for (; chunk < chunks; chunk += params.blocks) move_chunk(params, move, chunk);
    chunk -= chunks;
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
