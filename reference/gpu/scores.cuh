// What the GPU twin's kernels are given, and the scores and weights that they make of it.
#pragma once

#include <type_traits>

#include "reference/eight_bit/short_sum.hpp"
#include "reference/gpu/vendor.cuh"

#ifdef FMHA_PLAIN_TWIN
#include "reference/gpu/plain_products.cuh"
#else
#include "reference/gpu/tensor_products.cuh"
#endif

namespace fmha::reference::gpu {

enum class Output { kO, kDq, kDk, kDv };

// Whether the output's rows are keys. If not, they are queries.
template <Output Which>
inline constexpr bool kByKey = Which == Output::kDk || Which == Output::kDv;

// A part of an array, indexed as the whole.
template <class T>
struct Window {
  T* data = nullptr;
  Index first = 0;

  __device__ __forceinline__ T& operator[](Index n) const { return data[n - first]; }
};

// Some KV heads with their query heads.
struct Slice {
  Index s = 0, s_k = 0;  // the tensors' extents
  double d = 0, d_v = 0;
  Dense q, k, v, d_o;
  Packed bias;
  bool one_bias = false;  // `bias` is one head's, and serves all
  bool plain = true;
  Dropout dropout;
  Envelope envelope;
  Window<const KeyFacts> keys;
  Window<const RowProfiles> query_profiles, key_profiles;  // null with 16-bit inputs
  Window<const float> query_factors, key_factors;          // both, or neither
  Window<const double> query_lengths;                      // forward
  Window<const Index> seen_keys;                           // forward
  Window<SoftmaxSums> softmax;                             // forward
  Window<const QueryFacts> queries;                        // backward
  Window<LostDs> lost;                                     // backward
  Window<double> dbias;                                    // backward; null unless wanted
  Window<float> dbias_sigma;
};

struct Tasks {
  const Task* data = nullptr;
  Index count = 0;
};

// A score's query and key, counted within their sequence. Outside its tile it has the nearest's.
struct Pair {
  Index query, key;
  bool seen;
};

// In shared memory: for each query of a tile, a bit for each of its keys that it sees.
struct Sight {
  std::uint64_t rows[kOwnRows];
};
static_assert(kOthers <= kOwnRows && kOwnRows <= 64);

// One tile of a head's scores.
class Patch {
 public:
  // The whole block makes it, in place of the last one.
  __device__ __forceinline__ Patch(const Visibility& visibility, Range queries, Range keys,
                                   Sight& sight)
      : sight_(sight),
        first_query_(queries.begin),
        first_key_(keys.begin),
        queries_(static_cast<int>(queries.size())),
        keys_(static_cast<int>(keys.size())) {
    const auto i = static_cast<int>(threadIdx.x);
    std::uint64_t bits = 0;
    if (i < queries_) {
      visibility.for_each_run(queries.begin + i, keys, [&](Range run) {
        bits |= ~std::uint64_t{0} >> (64 - run.size()) << (run.begin - keys.begin);
      });
    }
    __syncthreads();
    if (i < kOwnRows) sight.rows[i] = bits;
    __syncthreads();
  }

  __device__ __forceinline__ bool hidden() const {
    std::uint64_t any = 0;
    for (const std::uint64_t row : sight_.rows) any |= row;
    return any == 0;
  }

  // Both count from the start of the tile.
  __device__ __forceinline__ Pair at(int i, int j) const {
    return {first_query_ + at_most(i, queries_ - 1), first_key_ + at_most(j, keys_ - 1),
            (sight_.rows[i] >> j & 1) != 0};
  }

 private:
  const Sight& sight_;
  Index first_query_, first_key_;
  int queries_, keys_;
};

// `x` or 0. A compiler would turn a choice into a branch around all that leads to `x`.
template <class T>
__device__ __forceinline__ T only_if(bool condition, T x) {
  using Bits = std::conditional_t<sizeof(T) == sizeof(Word), Word, std::uint64_t>;
  return same_bits<T>(same_bits<Bits>(x) & -static_cast<Bits>(condition));
}

// Of `dot`, the product of that part of a query and a key.
__device__ __forceinline__ double short_error_of(const Slice& slice, const Head& head,
                                                 const Pair& pair, Profile RowProfiles::*part,
                                                 double columns, double dot) {
  if (slice.key_profiles.data == nullptr) return 0;
  return short_sum_error(dot, columns, slice.query_profiles[head.query_row(pair.query)].*part,
                         slice.key_profiles[head.key_row(pair.key)].*part);
}

// `dot` is q . k.
__device__ __forceinline__ Score score_of(const Slice& slice, const Head& head, const Pair& pair,
                                          double dot, bool plain) {
  if (!plain && slice.key_factors.data != nullptr) {
    dot *= static_cast<double>(slice.query_factors[head.query_row(pair.query)]) *
           slice.key_factors[head.key_row(pair.key)];
  }
  // The product is rounded by itself, so that a row's top score minus its maximum is exactly 0.
  const double product = fma(slice.envelope.scale, dot, 0.0);
  if (plain) return {product, {product}};
  double bias = head.alibi(pair.query, pair.key);
  if (slice.bias.columns > 0) {
    const Index row = head.query_row(pair.query) - (slice.one_bias ? head.query_head * slice.s : 0);
    bias += slice.bias.at(row, pair.key);
  }
  const double keep = slice.dropout.keeps(head, pair.query, pair.key) ? slice.dropout.rescale : 0;
  Score score = slice.envelope.alter(product, bias, keep);
  score.features.short_error = fabs(slice.envelope.scale) *
                               short_error_of(slice, head, pair, &RowProfiles::score, slice.d, dot);
  return score;
}

// exp(score - offset), between e^kLeastLogWeight and 1. The library's exp has a branch, which keeps
// the compiler from interleaving several of them.
__device__ __forceinline__ double weight_of(double score, double offset) {
  constexpr double kLog2E = 0x1.71547652b82fep0;
  constexpr double kLn2 = 0x1.62e42fefa39efp-1;
  constexpr double kLn2Rest = 0x1.abc9e3b39803fp-56;
  constexpr double kShift = 0x1.8p52;  // leaves a number's nearest integer in the low bits
  constexpr int kDegree = 12;          // its remainder is below 2^-52 on [-ln 2 / 2, ln 2 / 2]

  const double x = at_most(at_least(score - offset, kLeastLogWeight), 0.0);
  const double shifted = fma(x, kLog2E, kShift);
  const double rest = fma(shifted - kShift, -kLn2Rest, fma(shifted - kShift, -kLn2, x));
  double factorial = 479001600;
  double sum = 1 / factorial;
#pragma unroll
  for (int n = kDegree; n > 0; --n) {
    factorial /= n;
    sum = fma(sum, rest, 1 / factorial);
  }
  return sum * exact_of((static_cast<Word>(same_bits<std::uint64_t>(shifted)) + 1023) << 20);
}

// What multiplies a row of an input in each of an output's three sums.
struct Term {
  double value;
  float spread, common;
};

// Forward's, before the row's maximum is known: `value` holds the score, and `spread` its error.
__device__ __forceinline__ Term raw_term(const Slice& slice, const Head& head, const Pair& pair,
                                         double dot, bool plain) {
  const Score score = score_of(slice, head, pair, dot, plain);
  const double error =
      slice.envelope.score_error(slice.query_lengths[head.query_row(pair.query)],
                                 slice.keys[head.key_row(pair.key)], score.features);
  return {pair.seen ? score.value : -HUGE_VAL,
          only_if(pair.seen, at_most(static_cast<float>(error), FLT_MAX)),
          pair.seen && score.features.keep != 0 ? static_cast<float>(square(slice.dropout.rescale))
                                                : 0};
}

// Finishes that, and adds it to its row's sums.
__device__ __forceinline__ Term softmax_term(const Slice& slice, const Term& raw, Index key_row,
                                             SoftmaxSums& sums) {
  const double p = only_if(raw.value != -HUGE_VAL, weight_of(raw.value, sums.maximum));
  const double error = raw.spread;
  const double keep = raw.common != 0 ? slice.dropout.rescale : 0;
  sums.weight += p;
  sums.error += p * error;
  sums.value_energy += p * square(keep) * slice.keys[key_row].value_energy;
  if (slice.envelope.grid_steps > 0) slice.envelope.add_to_waves(p, raw.value, sums);
  return {p * keep, narrow_variance(slice.envelope.weight_variance(p, error)) * raw.common,
          raw.common};
}

// `dp` is dO . v. Without `HasDp` only dV's part of the result means anything.
template <bool HasDp>
__device__ __forceinline__ ScoreGradient gradient_of(const Slice& slice, const Head& head,
                                                     const Pair& pair, double dot, double dp,
                                                     bool plain) {
  const QueryFacts query = slice.queries[head.query_row(pair.query)];
  Score score = score_of(slice, head, pair, dot, plain);
  if (HasDp && !plain) {
    score.features.short_dp_error =
        short_error_of(slice, head, pair, &RowProfiles::value, slice.d_v, dp);
  }
  const double p =
      !plain && score.hidden() ? 0 : weight_of(score.value - query.lse, query.lse_rest);
  return slice.envelope.score_gradient(p, dp, query, slice.keys[head.key_row(pair.key)],
                                       score.features);
}

__device__ __forceinline__ void write_dbias(const Slice& slice, const Head& head, const Pair& pair,
                                            const ScoreGradient& x) {
  if (slice.dbias.data == nullptr || !pair.seen) return;
  const Index at = head.query_row(pair.query) * slice.bias.columns + pair.key;
  slice.dbias[at] = x.dbias;
  slice.dbias_sigma[at] = to_sigma(x.dbias_variance);
}

}  // namespace fmha::reference::gpu
