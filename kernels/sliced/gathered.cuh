// Rows that lie anywhere, as those of packed heads, of pages and of a list of keys do. A row that
// does not exist is null, and reads as zeros.
#pragma once

#include "portable/widening.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

struct RowFormat {
  Element type;
  int columns;

  FMHA_DEVICE int64_t bytes(int64_t elements) const {
    return is_fp8(type) ? elements : 2 * elements;
  }

  FMHA_DEVICE const uint8_t* at(const void* data, int64_t elements) const {
    return static_cast<const uint8_t*>(data) + bytes(elements);
  }
};

// The lane's own of a warp's 16 rows, as a source for common/rows.cuh.
struct LaneRows : RowFormat {
  const uint8_t* starts[kHalves];

  // start_of(row) is for a row of the 16.
  template <class StartOf>
  FMHA_DEVICE LaneRows(RowFormat format, StartOf start_of) : RowFormat(format) {
    FMHA_UNROLL
    for (int half = 0; half < kHalves; ++half) starts[half] = start_of(lane_row() + 8 * half);
  }

  FMHA_DEVICE AnyRows own(int row) const {
    const uint8_t* start = row < 8 ? starts[0] : starts[kHalves - 1];
    return {const_cast<uint8_t*>(start), 0, start != nullptr ? 1 : 0, columns, type};
  }

  FMHA_DEVICE uint32_t pair(int row, int column) const { return own(row).pair(0, column); }

  // They are only ever taken from the first on.
  FMHA_DEVICE const LaneRows& from(int /*row*/) const { return *this; }
};

// Goes slice by slice as the tiles' products do, so that it has their bits where factors are
// lifted.
template <Element Type, Atom Of>
FMHA_DEVICE Accumulator<16> dot_rows(const LaneRows& left, const LaneRows& right) {
  Accumulator<16> dots{};
  FMHA_ROLLED
  for (int column = 0; column < left.columns; column += kPanelColumns) {
    try_lifted<Type, Operand<Of>::kCount>(dots, [&](auto& sums, auto lifted) {
      add_dots<Type, Of, decltype(lifted)::value>(sums, read_left<kPanelColumns>(left, column),
                                                  right, column);
    });
  }
  return dots;
}

// A block's loads of a slice of such rows to a shared tile.
template <Element Type, int Threads, int TileRows, int Columns>
class GatheredRows {
  static constexpr int kRowThreads = larger(Threads / TileRows, 8);
  static constexpr int kPassRows = Threads / kRowThreads;
  static_assert(TileRows % kPassRows == 0 && kPassRows % 8 == 0 && kRowThreads % 8 == 0);

 public:
  static constexpr int kPasses = TileRows / kPassRows;
  static constexpr int kRunColumns = 8 * kRowThreads;  // that the threads of a row take at a time
  static constexpr int kRuns = ceil_div(Columns, kRunColumns);
  static constexpr int kPieces = kRuns * kPasses;  // of a thread
  using Target = SharedTile<TileRows, Columns>;

  struct OwnPiece {
    int index;
    uint32_t shared;
    const uint8_t* row;
    int column;
    bool inside;
  };

  static FMHA_DEVICE int own_row() { return static_cast<int>(thread_index() / kRowThreads); }
  static FMHA_DEVICE int row_in(int pass) { return pass * kPassRows + own_row(); }

  template <class StartOf>
  FMHA_DEVICE void aim_by_pass(RowFormat format, StartOf start_of) {
    format_ = format;
    FMHA_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) starts_[pass] = start_of(pass);
  }

  template <class StartOf>
  FMHA_DEVICE void aim(RowFormat format, StartOf start_of) {
    aim_by_pass(format, [&](int pass) { return start_of(row_in(pass)); });
  }

  // For the columns from `first` on.
  template <class Visit>
  FMHA_DEVICE void for_own_pieces(Target tile, int first, Visit visit) const {
    const int own = static_cast<int>(thread_index() % kRowThreads);
    const uint32_t shared = tile.panel(own / 8).piece(own_row(), own % 8);
    FMHA_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const int column = run * kRunColumns + 8 * own;
      if (Columns % kRunColumns != 0 && column >= Columns) continue;
      FMHA_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) {
        visit(OwnPiece{run * kPasses + pass,
                       shared + pass * kPassRows * Target::kRowBytes +
                           run * kRunColumns / kPanelColumns * Target::kPanelBytes,
                       starts_[pass], first + column,
                       starts_[pass] != nullptr && first + column < format_.columns});
      }
    }
  }

  // Of 16-bit values, from the piece's row `offset` bytes further on.
  FMHA_DEVICE void copy(const OwnPiece& piece, int offset = 0) {
    copies_.start(piece.index, piece.shared, piece.row + (2 * piece.column + offset), piece.inside);
  }

  static FMHA_DEVICE Codes read_codes(const OwnPiece& piece) {
    return piece.inside ? *reinterpret_cast<const Codes*>(piece.row + piece.column) : Codes{};
  }

  // The tile is there after release(), a wait for the copies and a barrier.
  FMHA_DEVICE void start(Target tile, int first) {
    if (!is_fp8(format_.type)) {
      for_own_pieces(tile, first, [&](const OwnPiece& piece) { copy(piece); });
      return;
    }
    Codes codes[kPieces] = {};
    for_own_pieces(tile, first,
                   [&](const OwnPiece& piece) { codes[piece.index] = read_codes(piece); });
    for_own_pieces(tile, first, [&](const OwnPiece& piece) {
      shared_at<Piece>(piece.shared) = widen_to<Type>(format_.type, codes[piece.index]);
    });
  }

  // For rows whose columns are not neighbours.
  FMHA_DEVICE void load_by_columns(Target tile, int first, int64_t stride) const {
    for_own_pieces(tile, first, [&](const OwnPiece& piece) {
      FMHA_ROLLED
      for (int i = 0; i < 8; ++i) {
        uint16_t value = 0;
        if (piece.inside) {
          const uint8_t* place = format_.at(piece.row, (piece.column + i) * stride);
          value = is_fp8(format_.type) ? static_cast<uint16_t>(widen_pair(format_.type, *place))
                                       : *reinterpret_cast<const uint16_t*>(place);
        }
        shared_at<uint16_t>(piece.shared + 2 * i) = value;
      }
    });
  }

  FMHA_DEVICE void release() { copies_.release(); }
  FMHA_DEVICE void wait() { copies_.wait(); }

 private:
  RowFormat format_{};
  const uint8_t* starts_[kPasses] = {};
  Copies<kPieces> copies_;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
