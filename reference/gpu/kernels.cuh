// The GPU twin's outputs. Each of O, dQ, dK and dV is a weighted sum of one input's rows, so one
// kernel makes all four: a block owns a tile of output rows and recomputes their weights. That
// costs more products than a fused backward, and needs no atomics.
#pragma once

#include "reference/gpu/scores.cuh"

namespace fmha::reference::gpu {

enum class Output { kO, kDq, kDk, kDv };

// Whether the output's rows are keys. If not, they are queries.
template <Output Which>
inline constexpr bool kByKey = Which == Output::kDk || Which == Output::kDv;

// Whether the weights are dS. If not, they are P.
template <Output Which>
inline constexpr bool kFromDs = Which == Output::kDq || Which == Output::kDk;

// The sums that Envelope turns into a sigma, dense as query head, row, column.
struct Sums {
  Index columns = 0;
  Window<double> value;
  Window<float> spread, common;
};

// Where in Sums a head's query or key `n` is.
template <Output Which>
__device__ __forceinline__ Index sums_row(const Slice& slice, const Head& head, Index n) {
  if (!kByKey<Which>) return head.query_row(n);
  return head.key_row(n) + (head.query_head - head.kv_head) * slice.s_k;
}

// What multiplies a row of the operand in each of the three sums.
struct Weight {
  double value = 0;
  float spread = 0, common = 0;
};

template <Output Which>
__device__ __forceinline__ Weight weigh(const Slice& slice, const Head& head, Index i, Index j,
                                        const Score& score, double dp, bool writes_dbias) {
  const Envelope& envelope = slice.envelope;
  const Index row = head.query_row(i);
  const KeyFacts key = slice.keys[head.key_row(j)];
  if constexpr (Which == Output::kO) {
    const double p = weight_of(score, slice.softmax[row].maximum);
    const double error = envelope.score_error(slice.query_lengths[row], key, score.features);
    const double variance = envelope.weight_variance(p, error) + envelope.weight_floor;
    return {p * score.features.keep, kept_variance(variance, score.features.keep)};
  } else {
    const QueryFacts query = slice.queries[row];
    const ScoreGradient gradient =
        envelope.score_gradient(weight_of(score, query.lse), dp, query, key, score.features);
    if (Which == Output::kDv) return {gradient.dv, gradient.dv_spread};
    if (Which == Output::kDk) return {gradient.ds, gradient.dk_spread, gradient.dk_common};
    if (writes_dbias) {
      slice.dbias[row * slice.bias.columns + j] = gradient.dbias;
      slice.dbias_sigma[row * slice.bias.columns + j] = to_sigma(gradient.dbias_variance);
    }
    return {gradient.ds, gradient.dq_spread, gradient.dq_common};
  }
}

struct SweepStorage {
  // The weights of one tile of scores, indexed by operand row and then by output row.
  double value[kTile][kPitch];
  float spread[kTile][kPitch];
  float common[kTile][kPitch];
  union {
    Factors factors;
    Operand operand;
  };
};
static_assert(sizeof(SweepStorage) <= kSharedBytes);

// Output columns per task. Wider outputs repeat the work on the scores.
inline constexpr int kWidth = 128;
inline constexpr int kPanels = kWidth / kTile;

// With no columns there is still dbias to write.
FMHA_ANYWHERE Index width_count(Index columns) {
  return at_least<Index>(tile_count(columns, kWidth), 1);
}

// One task of `sweep`: kTile rows and kWidth columns of one query head's sums.
template <Output Which>
class Sweep {
 public:
  __device__ __forceinline__ Sweep(const Slice& slice, const Task& task, Index first_column)
      : slice_(slice),
        storage_(*reinterpret_cast<SweepStorage*>(shared_memory)),
        head_(task.head),
        own_(task.own),
        first_column_(first_column) {}

  __device__ __forceinline__ void run(const Sums& sums) {
    const Range met =
        kByKey<Which> ? head_.visibility.queries_of(own_) : head_.visibility.keys_of(own_);
    for (Index first = met.begin; first < met.end; first += kTile) {
      const Range others = met.piece(first, kTile);
      write_weights(others);
      accumulate(others);
    }
    store(sums);
  }

 private:
  // The products of a per-query input's rows with a per-key input's, with `own_` down the side.
  __device__ __forceinline__ void dots(const Dense& by_query, const Dense& by_key, Range others,
                                       Results<double>& out) {
    if constexpr (kByKey<Which>) {
      dot_rows(by_key.tile(head_.key_rows(own_)), by_query.tile(head_.query_rows(others)),
               storage_.factors, out);
    } else {
      dot_rows(by_query.tile(head_.query_rows(own_)), by_key.tile(head_.key_rows(others)),
               storage_.factors, out);
    }
  }

  __device__ __forceinline__ void write_weights(Range others) {
    // The scores wait in their weights' places, which leaves the registers to dP.
    Results<double> qk = {};
    dots(slice_.q, slice_.k, others, qk);
    for_each_result([&](int r, int c) {
      storage_.value[column_of(c)][row_of(r)] = product_of(slice_, qk[r][c]);
    });
    Results<double> dp = {};
    if constexpr (kFromDs<Which>) dots(slice_.d_o, slice_.v, others, dp);

    for_each_of(dp, slice_.plain, [&](int r, int c, double own_dp, bool plain) {
      const int own = row_of(r);
      const int other = column_of(c);
      const Index query = kByKey<Which> ? others.begin + other : own_.begin + own;
      const Index key = kByKey<Which> ? own_.begin + own : others.begin + other;
      Weight weight;
      if (head_.visibility.sees(query, key)) {
        const double product = storage_.value[other][own];
        const Score score =
            plain ? Score{product, {}} : score_of(slice_, head_, query, key, product);
        const bool writes_dbias = !plain && first_column_ == 0 && slice_.dbias.data != nullptr;
        weight = weigh<Which>(slice_, head_, query, key, score, own_dp, writes_dbias);
      }
      storage_.value[other][own] = weight.value;
      storage_.spread[other][own] = weight.spread;
      if constexpr (kFromDs<Which>) storage_.common[other][own] = weight.common;
    });
  }

  __device__ __forceinline__ Rows operand(Range others) const {
    if (Which == Output::kO) return slice_.v.tile(head_.key_rows(others));
    if (Which == Output::kDq) return slice_.k.tile(head_.key_rows(others));
    return (Which == Output::kDk ? slice_.q : slice_.d_o).tile(head_.query_rows(others));
  }

  __device__ __forceinline__ double operand_unit() const {
    if (Which == Output::kO) return slice_.envelope.v_unit;
    if (Which == Output::kDq) return slice_.envelope.k_unit;
    return Which == Output::kDk ? slice_.envelope.q_unit : slice_.envelope.d_o_unit;
  }

  __device__ __forceinline__ void accumulate(Range others) {
    const Rows rows = operand(others);
    const double per_unit = 1 / operand_unit();
    Operand& stage = storage_.operand;
    for (int first = 0; first < rows.count; first += kDepth) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const Index column = first_column_ + Index{panel} * kTile;
        if (column >= rows.columns) continue;
        stage_operand(rows, first, column, per_unit, stage);
        add_product(storage_.value + first, stage.exact, value_[panel]);
        add_subtotal(storage_.spread + first, stage.squares, spread_[panel]);
        if constexpr (kFromDs<Which>)
          add_subtotal(storage_.common + first, stage.narrow, common_[panel]);
        __syncthreads();
      }
    }
  }

  __device__ __forceinline__ void store(const Sums& sums) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      for_each_result([&](int r, int c) {
        const Index row = own_.begin + row_of(r);
        const Index column = first_column_ + Index{panel} * kTile + column_of(c);
        if (row >= own_.end || column >= sums.columns) return;
        const Index at = sums_row<Which>(slice_, head_, row) * sums.columns + column;
        sums.value[at] = value_[panel][r][c];
        sums.spread[at] = spread_[panel][r][c];
        sums.common[at] = common_[panel][r][c];
      });
    }
  }

  const Slice& slice_;
  SweepStorage& storage_;
  const Head& head_;
  Range own_;
  Index first_column_;
  Results<double> value_[kPanels] = {};
  Results<float> spread_[kPanels] = {};
  Results<float> common_[kPanels] = {};
};

template <Output Which>
__global__ void __launch_bounds__(kThreads)
    sweep(const Slice slice, const Sums sums, const Tasks tasks) {
  const Index widths = width_count(sums.columns);
  for (Index n = blockIdx.x; n < tasks.count * widths; n += gridDim.x) {
    Sweep<Which>(slice, tasks.data[n / widths], n % widths * kWidth).run(sums);
  }
}

// Adds up the group that `head` begins, for one element of dK or dV. `first` is that head's.
template <Output Which>
__device__ __forceinline__ void finish_by_key(const Slice& slice, const Sums& sums,
                                              const Head& head, Index first, double& value,
                                              float& sigma) {
  double total = 0;
  double spread = 0;
  double common = 0;
  double shares = 0;
#pragma unroll 1
  for (Index member = 0; member < slice.envelope.group; ++member) {
    const Index at = first + member * slice.s_k * sums.columns;
    total += sums.value[at];
    spread += sums.spread[at];
    common += sums.common[at];
    shares += slice.envelope.share_variance(head, sums.value[at]);
  }
  value = total;
  sigma = Which == Output::kDk ? slice.envelope.dk_sigma(head, total, spread, common, shares)
                               : slice.envelope.dv_sigma(head, total, spread, shares);
}

// Turns the sums into the result. For dK and dV, `tasks` has only the first head of each group.
template <Output Which>
__global__ void __launch_bounds__(kThreads)
    finish(const Slice slice, const Sums sums, const Tasks tasks, const Window<double> value,
           const Window<float> sigma) {
  for (Index task = blockIdx.x; task < tasks.count; task += gridDim.x) {
    const Head& head = tasks.data[task].head;
    const Range own = tasks.data[task].own;
    const Index first = sums_row<Which>(slice, head, own.begin) * sums.columns;
    for (Index n = threadIdx.x; n < own.size() * sums.columns; n += kThreads) {
      const Index at = first + n;
      if constexpr (kByKey<Which>) {
        const Index to = head.key_row(own.begin) * sums.columns + n;
        finish_by_key<Which>(slice, sums, head, at, value[to], sigma[to]);
      } else if constexpr (Which == Output::kDq) {
        value[at] = sums.value[at];
        sigma[at] = slice.envelope.dq_sigma(head, value[at], sums.spread[at], sums.common[at],
                                            slice.queries[at / sums.columns]);
      } else {
        const SoftmaxSums softmax = slice.softmax[at / sums.columns];
        value[at] = sums.value[at] * softmax.normaliser();
        sigma[at] = slice.envelope.o_sigma(head, value[at], sums.spread[at], softmax);
      }
    }
  }
}

}  // namespace fmha::reference::gpu
