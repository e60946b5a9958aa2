// What a general instance does to a warp's products q . k before the softmax.
#pragma once

#include "hopper/shared_tile.cuh"

namespace fmha::kernels::hopper {

template <int Columns>
FMHA_DEVICE void cap(Accumulator<Columns>& scores, const ScoreChanges& scoring) {
#pragma unroll
  for (int i = 0; i < scores.kCount; ++i) {
    asm("tanh.approx.f32 %0, %1;" : "=f"(scores[i]) : "f"(scores[i] * scoring.inward));
  }
}

// The derivative of a soft cap, 1 - tanh^2, kept as the squares in fp16: their rounding is no worse
// than tanh.approx.
template <int Columns>
class CapSlopes {
 public:
  FMHA_DEVICE void note(const Accumulator<Columns>& capped) {
#pragma unroll
    for (int i = 0; i < capped.kCount; i += 2) {
      squares_.pairs[i / 2] =
          pack<Element::kFp16>(capped[i] * capped[i], capped[i + 1] * capped[i + 1]);
    }
  }

  FMHA_DEVICE void apply(Accumulator<Columns>& values) const {
#pragma unroll
    for (int i = 0; i < values.kCount; ++i) {
      values[i] =
          fused(-unpack<Element::kFp16>(squares_.pairs[i / 2])[i % 2], values[i], values[i]);
    }
  }

 private:
  Fragment<Columns> squares_{};
};

// `address_of(step)` is what the lane gives ldmatrix for the bias of columns 16 * step on.
template <Element Type, bool Transposed, int Columns, class Address>
FMHA_DEVICE void add_bias(Accumulator<Columns>& scores, const ScoreChanges& scoring,
                          Address address_of) {
#pragma unroll
  for (int step = 0; step < Columns / 16; ++step) {
    uint32_t pairs[4];
    ldmatrix<Transposed>(pairs, address_of(step));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& score = scores[8 * step + i];
      score = fused(score, scoring.unit, unpack<Type>(pairs[i / 2])[i % 2]);
    }
  }
}

// Calls visit(index, entry, exists) for the lane's scores. An entry of a bias or its gradient
// exists within the sequence's rows, left of `end_key`. The scores start at `query` and `key`.
template <bool Transposed, int Columns, class Matrix, class Visit>
FMHA_DEVICE void for_own_entries(const Matrix& matrix, const Work& work, int head, int query,
                                 int key, int end_key, Visit visit) {
  using Scores = Accumulator<Columns>;
  const int lane = fresh_lane();
  query += Transposed ? lane % 4 * 2 : lane / 4;
  key += Transposed ? lane / 4 : lane % 4 * 2;
  auto* first = matrix.data + work.batch * matrix.batch + head * matrix.head +
                (work.queries.first + query) * matrix.row + key;
  const int rows = work.band.rows - query;
#pragma unroll
  for (int i = 0; i < Scores::kCount; ++i) {
    const int down = Transposed ? Scores::column_of(i) : 8 * Scores::half_of(i);
    const int across = Transposed ? 8 * Scores::half_of(i) : Scores::column_of(i);
    visit(i, first + down * matrix.row + across, down < rows && across < end_key - key);
  }
}

template <Element Type, bool Transposed, int Columns>
FMHA_DEVICE void add_direct_bias(Accumulator<Columns>& scores, const ScoreChanges& scoring,
                                 const Work& work, int head, int query, int key) {
  const auto add = [&](int i, const uint16_t* entry, bool exists) {
    uint32_t bias = 0;  // a branch would make each load wait for the one before
    asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.nc.u16 %0, [%1]; }"
        : "+r"(bias)
        : "l"(entry), "r"(int{exists}));
    scores[i] = fused(scores[i], scoring.unit, unpack<Type>(bias)[0]);
  };
  for_own_entries<Transposed, Columns>(scoring.bias, work, head, query, key, work.band.columns,
                                       add);
}

// With no slopes this only scales them.
template <bool Transposed, int Columns>
FMHA_DEVICE void add_alibi(Accumulator<Columns>& scores, const ScoreChanges& scoring,
                           const Work& work, int head, int query, int key) {
  const float slope = scoring.slopes == nullptr
                          ? 0
                          : __ldg(scoring.slopes + work.sequence * scoring.slope_stride + head);
  const int ahead =
      query - key + (scoring.alibi_shifted != 0 ? work.band.columns - work.band.rows : 0);
  const auto first = static_cast<float>((Transposed ? -ahead : ahead) + lane_row() - lane_column());
#pragma unroll
  for (int i = 0; i < scores.kCount; ++i) {
    const float distance = first + static_cast<float>(8 * scores.half_of(i) - scores.column_of(i));
    scores[i] = fused(-slope, fabsf(distance), scores[i] * scoring.unit);
  }
}

// For all that needs no tile in shared memory.
template <Element Type, bool Transposed, int Columns>
FMHA_DEVICE void add_uncopied_bias(Accumulator<Columns>& scores, const ScoreChanges& scoring,
                                   const Work& work, int head, int query, int key) {
  if (scoring.bias_kind == FMHA_ELEMENTWISE_BIAS) {
    add_direct_bias<Type, Transposed>(scores, scoring, work, head, query, key);
  } else if (scoring.affine != 0) {
    add_alibi<Transposed>(scores, scoring, work, head, query, key);
  }
}

}  // namespace fmha::kernels::hopper
