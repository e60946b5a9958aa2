// The GPU twin under lists of keys, which leave no tile of scores to share. A batch of queries has
// its Terms written out, and then a thread makes each element of an output from those.
#pragma once

#include "reference/gpu/kernels.cuh"

namespace fmha::reference::gpu {

struct ListBatch {
  const Head* heads = nullptr;
  const std::int32_t* keys = nullptr;
  const ListTask* tasks = nullptr;
  Index count = 0, length = 0, group = 0;  // of the tasks, of the longest list, and of its heads
  Term* terms = nullptr;

  FMHA_ANYWHERE Index scores() const { return count * length * group; }

  // Backward has those of dQ, then those of dK, and then those of dV.
  template <Output Which>
  __device__ __forceinline__ Term& term(Index task, Index place, Index member) const {
    constexpr Index kPart = Which == Output::kDv ? 2 : static_cast<Index>(Which == Output::kDk);
    return terms[((kPart * count + task) * length + place) * group + member];
  }
};
static_assert(sizeof(Term) == kTermBytes);

// Calls visit(i, j, k) for all of these extents, on the whole grid. Neighbours differ in k.
template <class Visit>
__device__ __forceinline__ void for_each_item(Index is, Index js, Index ks, Visit visit) {
  for (Index n = Index{blockIdx.x} * kThreads + threadIdx.x; n < is * js * ks;
       n += Index{gridDim.x} * kThreads) {
    visit(n / ks / js, n / ks % js, n % ks);
  }
}

__device__ __forceinline__ const Word* word_at(const Dense& x, Index row, Index column) {
  return x.tile({row, row + 1}).at(0, static_cast<int>(column));
}

__device__ __forceinline__ double dot_of(const Dense& a, Index a_row, const Dense& b, Index b_row) {
  struct alignas(16) Run {
    Word words[kSquare];
  };
  double sum = 0;
  for (Index column = 0; column < a.pitch; column += kSquare) {
    const Run left = *reinterpret_cast<const Run*>(word_at(a, a_row, column));
    const Run right = *reinterpret_cast<const Run*>(word_at(b, b_row, column));
#pragma unroll
    for (int n = 0; n < kSquare; ++n) {
      sum = fma(exact_of(left.words[n]), exact_of(right.words[n]), sum);
    }
  }
  return sum;
}

template <Output Which>
__device__ __forceinline__ void add_term(const Term& term, Word word, Word unit, Term& sum) {
  const float narrow = narrow_of(word, unit);
  sum.value = fma(term.value, exact_of(word), sum.value);
  sum.spread += term.spread * (narrow * narrow);
  sum.common += term.common * (Which == Output::kO ? narrow * narrow : narrow);
}

// Calls visit(task, place, member, head, pair, q . k) for each listed score.
template <class Visit>
__device__ __forceinline__ void for_each_listed(const Slice& slice, const ListBatch& batch,
                                                Visit visit) {
  for_each_item(batch.count, batch.length, batch.group, [&](Index n, Index place, Index member) {
    const ListTask task = batch.tasks[n];
    if (place >= task.keys.size()) return;
    const Head& head = batch.heads[task.first_head + member];
    const Index key = batch.keys[task.keys.begin + place];
    visit(n, place, member, head, Pair{task.query, key, head.visibility.sees(task.query, key)},
          dot_of(slice.q, head.query_row(task.query), slice.k, head.key_row(key)));
  });
}

static __global__ void __launch_bounds__(kThreads)
    score_lists(const Slice slice, const ListBatch batch) {
  for_each_listed(
      slice, batch,
      [&](Index n, Index place, Index member, const Head& head, const Pair& pair, double dot) {
        batch.term<Output::kO>(n, place, member) = raw_term(slice, head, pair, dot, slice.plain);
      });
}

// Also fills in `slice.softmax`.
static __global__ void __launch_bounds__(kThreads)
    exponentiate_lists(const Slice slice, const ListBatch batch) {
  for_each_item(batch.count, 1, batch.group, [&](Index n, Index /*zero*/, Index member) {
    const ListTask task = batch.tasks[n];
    const Head& head = batch.heads[task.first_head + member];
    SoftmaxSums sums;
    for (Index place = 0; place < task.keys.size(); ++place) {
      sums.maximum = at_least(sums.maximum, batch.term<Output::kO>(n, place, member).value);
    }
    for (Index place = 0; place < task.keys.size(); ++place) {
      Term& term = batch.term<Output::kO>(n, place, member);
      term = softmax_term(slice, term, head.key_row(batch.keys[task.keys.begin + place]), sums);
    }
    slice.softmax[head.query_row(task.query)] = sums;
  });
}

// Also adds to `slice.lost`, and writes dbias.
static __global__ void __launch_bounds__(kThreads)
    differentiate_lists(const Slice slice, const ListBatch batch) {
  for_each_listed(
      slice, batch,
      [&](Index n, Index place, Index member, const Head& head, const Pair& pair, double dot) {
        const Index row = head.query_row(pair.query);
        const double dp = dot_of(slice.d_o, row, slice.v, head.key_row(pair.key));
        const ScoreGradient x = pair.seen
                                    ? gradient_of<true>(slice, head, pair, dot, dp, slice.plain)
                                    : ScoreGradient{};
        batch.term<Output::kDq>(n, place, member) = {x.ds, x.dq_spread, x.dq_common};
        batch.term<Output::kDk>(n, place, member) = {x.ds, x.dk_spread, x.dk_common};
        batch.term<Output::kDv>(n, place, member) = {x.dv, x.dv_spread, x.dv_common};
        if (x.lost.kept != 0) atomicAdd(&slice.lost[row].kept, x.lost.kept);
        if (x.lost.dropped != 0) atomicAdd(&slice.lost[row].dropped, x.lost.dropped);
        write_dbias(slice, head, pair, x);
      });
}

// O or dQ.
template <Output Which>
__global__ void __launch_bounds__(kThreads)
    sum_lists(const Slice slice, const ListBatch batch, const Index columns,
              const Window<double> value, const Window<float> sigma) {
  const Dense& operand = Which == Output::kO ? slice.v : slice.k;
  const Word unit = high_word(Which == Output::kO ? slice.envelope.v_unit : slice.envelope.k_unit);
  for_each_item(batch.count, batch.group, columns, [&](Index n, Index member, Index column) {
    const ListTask task = batch.tasks[n];
    const Head& head = batch.heads[task.first_head + member];
    Term sum = {};
    for (Index place = 0; place < task.keys.size(); ++place) {
      const Index key = head.key_row(batch.keys[task.keys.begin + place]);
      add_term<Which>(batch.term<Which>(n, place, member), *word_at(operand, key, column), unit,
                      sum);
    }
    const Index row = head.query_row(task.query);
    finish_by_query<Which>(slice, head, row, sum, value[row * columns + column],
                           sigma[row * columns + column]);
  });
}

// Adds to the sums of dK or dV.
template <Output Which>
__global__ void __launch_bounds__(kThreads)
    scatter_lists(const Slice slice, const ListBatch batch, const Sums sums) {
  const Dense& operand = Which == Output::kDk ? slice.q : slice.d_o;
  const Word unit =
      high_word(Which == Output::kDk ? slice.envelope.q_unit : slice.envelope.d_o_unit);
  for_each_item(batch.count, batch.length, sums.columns, [&](Index n, Index place, Index column) {
    const ListTask task = batch.tasks[n];
    if (place >= task.keys.size()) return;
    const Head& first = batch.heads[task.first_head];
    const Index first_row = first.query_row(task.query);
    Term sum = {};
    for (Index member = 0; member < batch.group; ++member) {
      add_term<Which>(batch.term<Which>(n, place, member),
                      *word_at(operand, first_row + member * slice.s, column), unit, sum);
    }
    const Index at = first.key_row(batch.keys[task.keys.begin + place]) * sums.columns + column;
    atomicAdd(&sums.value[at], sum.value);
    atomicAdd(&sums.spread[at], sum.spread);
    atomicAdd(&sums.common[at], sum.common);
  });
}

}  // namespace fmha::reference::gpu
