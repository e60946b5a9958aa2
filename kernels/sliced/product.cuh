// A block's product for a GradientPart, on each warp's own instructions.
#pragma once

#include "decode/ring.cuh"
#include "portable/product.cuh"
#include "sliced/parts.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Element Type, Tile Shape, bool OfKeys>
class RecordProduct {
  static constexpr int kWarps = 4;
  static constexpr int kDepth = smaller(OfKeys ? Shape.rows : Shape.keys, kPanelColumns);
  using LeftTile = SharedTile<OfKeys ? kDepth : Shape.rows, OfKeys ? Shape.keys : kDepth>;

 public:
  static constexpr int kThreads = kWarps * kLanes;

 private:
  using Right = GatheredRows<Type, kThreads, kDepth, sliced::kPartColumns>;
  static constexpr int kStageBytes = LeftTile::kBytes + Right::Target::kBytes;

 public:
  static constexpr int kBytes = Shape.stages * kStageBytes;
  using OwnPart = Part<OfKeys ? Shape.keys : Shape.rows, sliced::kPartColumns, kWarps>;
  using Result = Sums<OwnPart::kRows, OwnPart::kColumns>;

  FMHA_DEVICE RecordProduct(const sliced::BackwardParams& params, const DecodeJob& job,
                            const GradientPart& part)
      : factors_{{params, job}, part},
        steps_(factors_.steps()),
        plane_(part.planes.end - 1),
        step_(steps_.first) {}

  // Adds the warp's true values to zeros. One stream of loads runs through all the planes.
  FMHA_DEVICE void multiply(Result& sums, const OwnPart& own) {
    const GradientPart& part = factors_.part;
    const bool is_busy =
        own.column < part.columns.count() && (OfKeys || own.row < factors_.job.rows);
    StageRing<Shape.stages, kStageBytes> ring;
    ring.begin(*this);
    FMHA_ROLLED
    for (int plane = part.planes.end - 1; plane >= part.planes.first; --plane) {
      FMHA_ROLLED
      for (int step = steps_.first; step < steps_.end; ++step) {
        const uint32_t stage = ring.take(*this);
        if (!is_busy) continue;
        add_product<Type, kDepth, OfKeys ? Sum::kOverRows : Sum::kOverColumns, Sum::kOverRows>(
            sums, window(LeftTile{stage}, OfKeys ? 0 : own.row, OfKeys ? own.row : 0),
            window(right_tile(stage), 0, own.column));
      }
      const float factor = factors_.factor_after(plane);
      FMHA_UNROLL
      for (auto& strip : sums.strips) strip.scale_by(factor);
    }
  }

  // For the StageRing.
  FMHA_DEVICE bool has_more() const {
    return step_ < steps_.end && plane_ >= factors_.part.planes.first;
  }

  FMHA_DEVICE void start(uint32_t stage) {
    const int first = step_ * kDepth;
    const auto rows = factors_.right_rows(plane_);
    const TileKeys keys(factors_.params.lists, factors_.job);
    right_.aim(factors_.right_format(plane_),
               [&](int row) { return rows(OfKeys ? first + row : keys[first + row]); });
    Rows left = factors_.plane(factors_.record_of(first), plane_);
    left.data += OfKeys ? first % Shape.rows * left.stride : first % Shape.keys;
    start_load<kThreads>(left_, LeftTile{stage}, left);
    right_.start(right_tile(stage), factors_.part.columns.first);
    if (++step_ < steps_.end) return;
    step_ = steps_.first;
    --plane_;
  }

  FMHA_DEVICE void release() {
    left_.release();
    right_.release();
  }

 private:
  static FMHA_DEVICE typename Right::Target right_tile(uint32_t stage) {
    return {stage + LeftTile::kBytes};
  }

  PartFactors<Type, Shape, OfKeys, kDepth> factors_;
  Range steps_;
  int plane_;  // these two are the next to load
  int step_;
  TileCopies<kThreads, LeftTile> left_;
  Right right_;
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
