// The GPU twin's kernels. Each of O, dQ, dK and dV is a weighted sum of one input's rows, so one
// kernel makes all four: a block owns a tile of output rows and recomputes their weights. That
// costs more products than a fused backward, and needs no atomics.
#pragma once

#include "reference/gpu/tile.cuh"

namespace fmha::reference::gpu {

enum class Output { kO, kDq, kDk, kDv };

// Whether the output's rows are keys. If not, they are queries.
template <Output Which>
inline constexpr bool kByKey = Which == Output::kDk || Which == Output::kDv;

// Whether the weights are dS. If not, they are P.
template <Output Which>
inline constexpr bool kFromDs = Which == Output::kDq || Which == Output::kDk;

// An input on the device, dense as head, row, column.
struct Dense {
  const std::uint16_t* data = nullptr;
  Element element = Element::kFp16;
  Index rows = 0, columns = 0;

  __device__ __forceinline__ Rows tile(Index head, Range range) const {
    return {data + (head * rows + range.begin) * columns, element, static_cast<int>(range.size()),
            columns};
  }
};

// Some KV heads with their query heads, numbered from 0.
struct Slice {
  Index group = 0;
  Dense q, k, v, d_o;
  Visibility visibility;
  Envelope envelope;
  const KeyFacts* keys = nullptr;
  const double* query_lengths = nullptr;  // forward
  SoftmaxSums* softmax = nullptr;         // forward
  const QueryFacts* queries = nullptr;    // backward
};

// The sums that Envelope turns into a sigma, dense as query head, row, column.
struct Sums {
  Index rows = 0, columns = 0;
  double* value = nullptr;
  float* spread = nullptr;
  float* common = nullptr;
};

// The product is rounded by itself, so that a row's top score minus its maximum is exactly 0.
__device__ __forceinline__ double score_of(const Slice& slice, double dot) {
  return __dmul_rn(slice.envelope.scale, dot);
}

__device__ __forceinline__ double weight_of(double score, double offset) {
  return exp(at_most(at_least(score - offset, kLeastLogWeight), 0.0));
}

struct SoftmaxStorage {
  Factors factors;
  SoftmaxSums parts[kTile][kSide];
};

__device__ __forceinline__ void absorb(SoftmaxSums& sums, double score, const KeyFacts& key) {
  sums.raise_to(score);
  const double weight = weight_of(score, sums.maximum);
  sums.weight += weight;
  sums.key_length += weight * key.length;
  sums.value_energy += weight * key.value_energy;
}

__device__ __forceinline__ SoftmaxSums merge(const SoftmaxSums (&parts)[kSide]) {
  SoftmaxSums total;
  for (SoftmaxSums part : parts) {
    total.raise_to(part.maximum);
    part.raise_to(total.maximum);
    total.weight += part.weight;
    total.key_length += part.key_length;
    total.value_energy += part.value_energy;
  }
  return total;
}

// Fills `slice.softmax`. A task is one tile of queries.
static __global__ void __launch_bounds__(kThreads)
    sum_softmax(const Slice slice, const Index tasks) {
  auto& storage = *reinterpret_cast<SoftmaxStorage*>(shared_memory);
  const Index tiles = tile_count(slice.q.rows, kTile);
  for (Index task = blockIdx.x; task < tasks; task += gridDim.x) {
    const Index head = task / tiles;
    const Index kv_head = head / slice.group;
    const Range queries = Range{0, slice.q.rows}.piece(task % tiles * kTile, kTile);
    const Range seen = slice.visibility.keys_of(queries);

    SoftmaxSums sums[kEach];
    for (Index first = seen.begin; first < seen.end; first += kTile) {
      Results<double> dots = {};
      dot_rows(slice.q.tile(head, queries), slice.k.tile(kv_head, seen.piece(first, kTile)),
               storage.factors, dots);
      for_each_result([&](int r, int c) {
        const Index key = first + column_of(c);
        if (!slice.visibility.sees(queries.begin + row_of(r), key)) return;
        absorb(sums[r], score_of(slice, dots[r][c]), slice.keys[kv_head * slice.k.rows + key]);
      });
    }

#pragma unroll
    for (int r = 0; r < kEach; ++r) storage.parts[row_of(r)][column_of(0)] = sums[r];
    __syncthreads();
    if (const Index i = threadIdx.x; i < queries.size()) {
      slice.softmax[head * slice.q.rows + queries.begin + i] = merge(storage.parts[i]);
    }
    __syncthreads();
  }
}

// What multiplies a row of the operand in each of the three sums.
struct Weight {
  double value = 0;
  float spread = 0, common = 0;
};

// `query` and `key` count through all heads of the slice.
template <Output Which>
__device__ __forceinline__ Weight weigh(const Slice& slice, Index query, Index key, double score,
                                        double dp) {
  const Envelope& envelope = slice.envelope;
  const KeyFacts column = slice.keys[key];
  if constexpr (!kFromDs<Which>) {
    const bool forward = Which == Output::kO;
    const double p =
        weight_of(score, forward ? slice.softmax[query].maximum : slice.queries[query].lse);
    const double length = forward ? slice.query_lengths[query] : slice.queries[query].length;
    return {p,
            narrow_variance(envelope.weight_variance(p, length, column) + envelope.weight_floor)};
  } else {
    const QueryFacts row = slice.queries[query];
    const double p = weight_of(score, row.lse);
    const ScoreGradient ds = envelope.score_gradient(p, dp, row, column);
    if (Which == Output::kDq) return {ds.value, narrow_variance(ds.variance), narrow_weight(p)};
    return {ds.value, narrow_variance(ds.variance + square(p) * row.delta_variance),
            static_cast<float>(p * envelope.delta_truncation * row.delta)};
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
static_assert(sizeof(SweepStorage) <= 99 * std::size_t{1024},
              "the least that a GPU since Ampere offers");

// Tiles of output columns per task. Wider outputs repeat the work on the scores.
inline constexpr int kPanels = 2;
inline constexpr int kWidth = kPanels * kTile;

// One task of `sweep`: kTile rows and kWidth columns of one query head's sums.
template <Output Which>
class Sweep {
 public:
  __device__ __forceinline__ Sweep(const Slice& slice, Index head, Range own, Index first_column)
      : slice_(slice),
        storage_(*reinterpret_cast<SweepStorage*>(shared_memory)),
        head_(head),
        kv_head_(head / slice.group),
        own_(own),
        first_column_(first_column) {}

  __device__ __forceinline__ void run(const Sums& sums) {
    const Range met =
        kByKey<Which> ? slice_.visibility.queries_of(own_) : slice_.visibility.keys_of(own_);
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
      dot_rows(by_key.tile(kv_head_, own_), by_query.tile(head_, others), storage_.factors, out);
    } else {
      dot_rows(by_query.tile(head_, own_), by_key.tile(kv_head_, others), storage_.factors, out);
    }
  }

  __device__ __forceinline__ void write_weights(Range others) {
    // The scores wait in their weights' places, which leaves the registers to dP.
    Results<double> qk = {};
    dots(slice_.q, slice_.k, others, qk);
    for_each_result([&](int r, int c) {
      storage_.value[column_of(c)][row_of(r)] = score_of(slice_, qk[r][c]);
    });
    Results<double> dp = {};
    if constexpr (kFromDs<Which>) dots(slice_.d_o, slice_.v, others, dp);

    for_each_result([&](int r, int c) {
      const int own = row_of(r);
      const int other = column_of(c);
      const Index query = kByKey<Which> ? others.begin + other : own_.begin + own;
      const Index key = kByKey<Which> ? own_.begin + own : others.begin + other;
      Weight weight;
      if (slice_.visibility.sees(query, key)) {
        weight = weigh<Which>(slice_, head_ * slice_.q.rows + query, kv_head_ * slice_.k.rows + key,
                              storage_.value[other][own], dp[r][c]);
      }
      storage_.value[other][own] = weight.value;
      storage_.spread[other][own] = weight.spread;
      if constexpr (kFromDs<Which>) storage_.common[other][own] = weight.common;
    });
  }

  __device__ __forceinline__ Rows operand(Range others) const {
    if (Which == Output::kO) return slice_.v.tile(kv_head_, others);
    if (Which == Output::kDq) return slice_.k.tile(kv_head_, others);
    return (Which == Output::kDk ? slice_.q : slice_.d_o).tile(head_, others);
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
        const Index at = (head_ * sums.rows + row) * sums.columns + column;
        sums.value[at] = value_[panel][r][c];
        sums.spread[at] = spread_[panel][r][c];
        sums.common[at] = common_[panel][r][c];
      });
    }
  }

  const Slice& slice_;
  SweepStorage& storage_;
  Index head_, kv_head_;
  Range own_;
  Index first_column_;
  Results<double> value_[kPanels] = {};
  Results<float> spread_[kPanels] = {};
  Results<float> common_[kPanels] = {};
};

template <Output Which>
__global__ void __launch_bounds__(kThreads)
    sweep(const Slice slice, const Sums sums, const Index tasks) {
  const Index tiles = tile_count(sums.rows, kTile);
  const Index widths = tile_count(sums.columns, kWidth);
  for (Index task = blockIdx.x; task < tasks; task += gridDim.x) {
    const Range own = Range{0, sums.rows}.piece(task / widths % tiles * kTile, kTile);
    Sweep<Which>(slice, task / widths / tiles, own, task % widths * kWidth).run(sums);
  }
}

// Adds up the query heads of a group for element `n` of dK or dV.
template <Output Which>
__device__ __forceinline__ void finish_by_key(const Slice& slice, const Sums& sums, Index n,
                                              double& value, float& sigma) {
  const Index per_head = sums.rows * sums.columns;
  double total = 0;
  double spread = 0;
  double common = 0;
  double shares = 0;
  for (Index member = 0; member < slice.group; ++member) {
    const Index at = (n / per_head * slice.group + member) * per_head + n % per_head;
    total += sums.value[at];
    spread += sums.spread[at];
    common += sums.common[at];
    shares += slice.envelope.share_variance(sums.value[at], slice.group);
  }
  value = total;
  sigma = Which == Output::kDk ? slice.envelope.dk_sigma(total, spread, common, shares)
                               : slice.envelope.dv_sigma(total, spread, shares);
}

// Turns the sums into `count` elements of the result.
template <Output Which>
__global__ void __launch_bounds__(kThreads)
    finish(const Slice slice, const Sums sums, const Index count, double* value, float* sigma) {
  const Index step = Index{gridDim.x} * kThreads;
  for (Index n = Index{blockIdx.x} * kThreads + threadIdx.x; n < count; n += step) {
    if constexpr (kByKey<Which>) {
      finish_by_key<Which>(slice, sums, n, value[n], sigma[n]);
    } else if constexpr (Which == Output::kDq) {
      value[n] = sums.value[n];
      sigma[n] = slice.envelope.dq_sigma(value[n], sums.spread[n], sums.common[n],
                                         slice.queries[n / sums.columns]);
    } else {
      const SoftmaxSums softmax = slice.softmax[n / sums.columns];
      value[n] = sums.value[n] * softmax.normaliser();
      sigma[n] = slice.envelope.o_sigma(value[n], sums.spread[n], softmax);
    }
  }
}

}  // namespace fmha::reference::gpu
