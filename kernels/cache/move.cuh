// Moves rows of Q, K and V in any layouts. On the way it turns them by RoPE, and rounds them into
// an 8-bit cache. A thread takes eight columns at a time, and has all its loads in flight together.
#pragma once

#include "cache/params.hpp"
#include "target/fp8.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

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
  using Eight = Vector<From, 8>;
  using Angles = Vector<uint16_t, 8>;

  // For each of eight columns, its pair's other value and its angle.
  struct Turn {
    Eight partners;
    Angles cos, sin;
  };

 public:
  FMHA_DEVICE Mover(const cache::MoveParams& params, const cache::Move& move)
      : params_(params), move_(move), rotary_(params.rotary) {}

  FMHA_DEVICE void take(const schedule::Sequence& sequence, schedule::RowRange added, int chunk,
                        int part) const {
    const int first = chunk * cache::kChunkRows;
    const int rows =
        smaller(rows_moved(move_.route, sequence.band, added.count) - first, cache::kChunkRows);
    if (rows <= 0) return;
    const cache::KeyMap keys(params_.cache, sequence.index, {sequence.batch, sequence.first_key});
    const int kept_keys = larger(sequence.band.columns - added.count, 0);

    // Neighbouring threads follow the contiguous axis.
    const bool by_columns = move_.from.strides.column != 1;
    const int items =
        (by_columns ? cache::kChunkRows : rows) * move_.heads.value() * move_.pieces.value();
    FMHA_ROLLED
    for (int item = part * cache::kMoveThreads + static_cast<int>(thread_index()); item < items;
         item += move_.parts.value() * cache::kMoveThreads) {
      const int piece = by_columns ? item / cache::kChunkRows : item;
      const int column = 8 * (piece % move_.pieces);
      const int head = piece / move_.pieces % move_.heads;
      const int row =
          first + (by_columns ? item % cache::kChunkRows : piece / move_.pieces / move_.heads);
      if (row >= first + rows) continue;
      cache::Spot from{sequence.batch, sequence.first_query + row};
      cache::Spot to = from;
      int position = kept_keys + row;
      if (move_.route == cache::Route::kAppend) {
        from = {params_.new_keys.starts != nullptr ? 0 : sequence.index, added.first + row};
        to = keys[position];
      } else if (move_.route == cache::Route::kTranspose) {
        to = keys[row];
        to.entry = static_cast<int>(params_.cache.within(to.entry));
        from = to;
      } else if (!rotary_.queries_advance) {
        position = kept_keys;
      }
      const MovedRow<From> source(move_.from, head, from);
      const Eight stored = source.read(column);
      const bool turns = move_.rotates && column < rotary_.dim;
      Turn turn{};
      if (turns) turn = read_turn(source, stored, column, position);
      if (move_.route == cache::Route::kAppend && !params_.cache.has(to.entry)) continue;
      const int owner = params_.scales.scaling == FMHA_PER_PAGE ? to.entry : sequence.index;
      const float scale = kNarrows ? scale_at(owner, head, position) : 1;
      MovedRow<To>(move_.to, head, to).write(column, convert(stored, turns, turn, column, scale));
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

  FMHA_DEVICE bool is_second(int column) const {
    return rotary_.interleaved ? (column & 1) != 0 : 2 * column >= rotary_.dim;
  }

  FMHA_DEVICE int pair_of(int column) const {
    return rotary_.interleaved ? column >> 1 : column - (is_second(column) ? rotary_.dim / 2 : 0);
  }

  FMHA_DEVICE int partner_of(int column) const {
    return rotary_.interleaved ? column ^ 1
                               : column + (is_second(column) ? -1 : 1) * rotary_.dim / 2;
  }

  FMHA_DEVICE Turn read_turn(const MovedRow<From>& source, const Eight& stored, int first,
                             int position) const {
    const int64_t angles = int64_t{smaller(position, rotary_.last_position)} * (rotary_.dim / 2);
    const uint16_t* cos = rotary_.cos + angles;
    const uint16_t* sin = rotary_.sin + angles;
    if (rotary_.by_pieces && !rotary_.interleaved) {
      return {source.read(partner_of(first)),
              *reinterpret_cast<const Angles*>(cos + pair_of(first)),
              *reinterpret_cast<const Angles*>(sin + pair_of(first))};
    }
    Turn turn;
    if (rotary_.by_pieces) {
      using Four = Vector<uint16_t, 4>;
      const Four four_cos = *reinterpret_cast<const Four*>(cos + pair_of(first));
      const Four four_sin = *reinterpret_cast<const Four*>(sin + pair_of(first));
      FMHA_UNROLL
      for (int i = 0; i < 8; ++i) {
        turn.partners[i] = stored[i ^ 1];
        turn.cos[i] = four_cos[i / 2];
        turn.sin[i] = four_sin[i / 2];
      }
      return turn;
    }
    FMHA_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int column = smaller(first + i, rotary_.dim - 1);
      turn.partners[i] = source[partner_of(column)];
      turn.cos[i] = cos[pair_of(column)];
      turn.sin[i] = sin[pair_of(column)];
    }
    return turn;
  }

  FMHA_DEVICE Vector<To, 8> convert(const Eight& stored, bool turns, const Turn& turn, int first,
                                    float scale) const {
    Vector<To, 8> values{};
    if constexpr (!kNarrows) {
      values = stored;
      if (!turns) return values;
    }
    FMHA_UNROLL
    for (int i = 0; i < 8; ++i) {
      const bool own_turns = turns && first + i < rotary_.dim;
      const float own = value(move_.from.type, stored[i]);
      const float across =
          value(move_.from.type, turn.partners[i]) * value(rotary_.type, turn.sin[i]);
      const float turned =
          fused(own, value(rotary_.type, turn.cos[i]), is_second(first + i) ? across : -across);
      if constexpr (kNarrows) {
        values[i] = rounded((own_turns ? turned : own) / scale);
      } else if (own_turns) {
        values[i] = rounded(turned);
      }
    }
    return values;
  }

  const cache::MoveParams& params_;
  const cache::Move& move_;
  const cache::Rotary& rotary_;
};

FMHA_DEVICE void move_part(const cache::MoveParams& params, const cache::Move& move, int item) {
  const int part = item % move.parts;
  const int position = item / move.parts;
  int chunk = position % move.chunks;
  schedule::Sequence sequence;
  if (params.lists(move)) {
    const schedule::Found found = params.rows.find(params.lengths, position);
    chunk = found.tile;
    sequence = found.sequence;
  } else {
    // Uneven counts leave most chunks empty.
    if (chunk > 0 && move.route == cache::Route::kAppend &&
        chunk * cache::kChunkRows >= params.new_keys.of(position / move.chunks).count)
      return;
    sequence = params.lengths.at(position / move.chunks);
  }
  const schedule::RowRange added = params.new_keys.of(sequence.index);
  if (is_fp8(move.from.type)) {
    Mover<uint8_t, uint8_t>(params, move).take(sequence, added, chunk, part);
  } else if (is_fp8(move.to.type)) {
    Mover<uint16_t, uint8_t>(params, move).take(sequence, added, chunk, part);
  } else {
    Mover<uint16_t, uint16_t>(params, move).take(sequence, added, chunk, part);
  }
}

FMHA_DEVICE void move_rows(const cache::MoveParams& params) {
  if (params.rows.has_table()) wait_for_earlier_kernel();
  let_next_kernel_start();
  FMHA_ROLLED
  for (int of_all = block_index();; of_all += params.blocks) {
    int item = of_all;
    int which = 0;
    FMHA_ROLLED
    for (; which < params.move_count && item >= params.items(which); ++which)
      item -= params.items(which);
    if (which == params.move_count) return;
    move_part(params, params.moves[which], item);
  }
}

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
