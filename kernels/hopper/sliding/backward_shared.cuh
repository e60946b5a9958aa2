// The shared memory of the sliding backward.
#pragma once

#include "hopper/sliding/block.cuh"
#include "hopper/statistics.cuh"

namespace fmha::kernels::hopper::sliding {

inline constexpr int kMeasurers = kUnit / kLanes;  // warps

// Of a unit of queries. Both are negated.
struct Statistics {
  RowValues<kUnit> offsets;  // LSE in powers of two; 0 for a row that is far
  RowValues<kUnit> deltas;
  int has_far[kMeasurers];  // among each one's rows

  FMHA_DEVICE bool has_far_rows() const { return uniform(has_far[0] | has_far[1]) != 0; }
};

// A launch that has `OnlyKeys` follows one that has left every row's delta, and so loads no O.
template <SlidingTile Shape, bool OnlyKeys>
struct BackwardShared {
  using QueryTile = SharedTile<kUnit, Shape.head_dim>;
  static constexpr int kWarps = Shape.groups * kGroupWarps;
  static constexpr int kQuerySlots = Shape.query_slots + (OnlyKeys ? Shape.output_slots / 2 : 0);
  static constexpr int kOutputs = kQuerySlots * 2 * QueryTile::kBytes;  // where they start
  static_assert(Shape.value_dim == Shape.head_dim);
  static_assert(smaller(Shape.query_slots, Shape.key_slots) >= Shape.groups);

  KeyRing<Shape> keys;
  unsigned char queries[kOutputs + (OnlyKeys ? 0 : Shape.output_slots * QueryTile::kBytes)];
  Statistics statistics[kQuerySlots];
  RunQueue<Shape.runs> queue;
  Ring<Shape.output_slots> output_ring;  // full once Q, dO and O have come
  Ring<kQuerySlots> query_ring;          // full once their statistics are there too
  Ring<Shape.key_slots> key_ring;

  FMHA_DEVICE void init() {
    queue.init(kWarps + kMeasurers + 2);
    output_ring.init(1, kMeasurers);
    query_ring.init(kMeasurers * kLanes + (OnlyKeys ? 1 : 0), kWarps);
    key_ring.init(1, kWarps);
  }

  static FMHA_DEVICE Pass pass_of(const Run& run) {
    return OnlyKeys ? kKeyPass : static_cast<Pass>(uniform(run.pass));
  }

  FMHA_DEVICE QueryTile q(uint32_t slot) const {
    return {shared_address(queries) + slot * 2 * QueryTile::kBytes};
  }
  FMHA_DEVICE QueryTile d_o(uint32_t slot) const { return {q(slot).address + QueryTile::kBytes}; }
  FMHA_DEVICE QueryTile o(uint32_t slot) const {
    return {shared_address(queries) + kOutputs + slot * QueryTile::kBytes};
  }
};

}  // namespace fmha::kernels::hopper::sliding
