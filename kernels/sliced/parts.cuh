// The work of a round's second launch. Its first items are each a part of a tile's dQ. The others
// each take blocks of keys through a run of tiles, and add that to a part of the sums of dK or dV.
// Under `topk` a run is one query, and the additions scatter.
#pragma once

#include "portable/turn.cuh"
#include "sliced/operands.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// A product of records with some columns of K, for dQ, or with some of Q and dO, for dK and dV.
struct GradientPart {
  bool of_keys;
  int record;  // the first of the job's tile
  Range columns;
  Range planes;  // which are taken from the last on
  Range terms;   // the packed rows, or the places of the keys, that are summed over

  // For dK and dV only.
  int block = 0;
  bool of_values = false;
};

// Which of the additions to dK and dV an item has.
struct RunPart {
  int run;
  int part;

  template <class Team>
  FMHA_DEVICE Turn<Team> turn(const sliced::BackwardParams& params) const {
    return {&params.counters->gradients.arrivals[part], run * params.run_span, params.run_span};
  }

  // The item may have had nothing to add, and so not have waited.
  template <class Team>
  FMHA_DEVICE void pass(const sliced::BackwardParams& params) const {
    turn<Team>(params).wait();
    turn<Team>(params).pass();
  }
};

template <Element Type, Tile Shape>
class GradientItems {
  static_assert(ceil_div(Shape.head_dim, sliced::kPartColumns) +
                    ceil_div(Shape.value_dim, sliced::kPartColumns) <=
                sliced::kMostParts);

 public:
  FMHA_DEVICE explicit GradientItems(const sliced::BackwardParams& params)
      : params_(params),
        round_(round_of<Shape>(params)),
        planes_(Type == Element::kFp16 && params.counters->has_excess != 0 ? sliced::kExcess + 1
                                                                           : sliced::kDs + 1) {}

  FMHA_DEVICE int count() const { return of_queries() + of_part() * params_.parts(); }

  // Calls for_queries(job, part), or for_keys(job, part, RunPart) for each of the item's products.
  // If those have a turn, pass(RunPart) follows.
  template <class OfQueries, class OfKeys, class Pass>
  FMHA_DEVICE void take(int item, OfQueries for_queries, OfKeys for_keys, Pass pass) const {
    if (item < of_queries()) {
      const int tile = round_.count() - 1 - item / params_.key_parts.count;
      const DecodeJob job(params_, round_.first + tile, Shape);
      for_queries(job, {.of_keys = false,
                        .record = tile * params_.span,
                        .columns = columns_of(item % params_.key_parts.count),
                        .planes = {sliced::kDs, planes_},
                        .terms = {job.steps.first * Shape.keys, job.steps.end * Shape.keys}});
      return;
    }
    item -= of_queries();
    const int own = params_.by_parts ? item % of_part() : item / params_.parts();
    const RunPart which{own / of_run(),
                        params_.by_parts ? item / of_part() : item % params_.parts()};
    const int first = own % of_run() * params_.own_blocks;
    take_run(which, {first, smaller(first + params_.own_blocks, params_.run_span)}, for_keys);
    if (params_.in_turns) pass(which);
  }

 private:
  // Counts of items.
  FMHA_DEVICE int of_queries() const { return round_.count() * params_.key_parts.count; }
  FMHA_DEVICE int of_run() const { return ceil_div(params_.run_span, params_.own_blocks); }
  FMHA_DEVICE int of_part() const { return ceil_div(round_.count(), params_.run_tiles) * of_run(); }

  FMHA_DEVICE Range columns_of(int part) const {
    const int of_values = part - params_.key_parts.count;
    const int width = of_values >= 0 ? params_.value_parts.columns : params_.key_parts.columns;
    const int first = (of_values >= 0 ? of_values : part) * width;
    return {first, smaller(first + width, of_values >= 0 ? params_.value_dim : params_.dim)};
  }

  // A run's tiles may belong to several heads. `blocks` count from the first that each head's see.
  template <class OfKeys>
  FMHA_DEVICE void take_run(RunPart which, Blocks blocks, OfKeys for_keys) const {
    const bool of_values = which.part >= params_.key_parts.count;
    const Range columns = columns_of(which.part);
    const bool has_dv = of_values || (params_.v_in_k && columns.first < params_.value_dim);
    const int end = smaller((which.run + 1) * params_.run_tiles, round_.count());
    FMHA_ROLLED
    for (int tile = which.run * params_.run_tiles; tile < end;) {
      const DecodeJob job(params_, round_.first + tile, Shape);
      const int rows =
          params_.stores_keys ? rows_left(job) : smaller(rows_left(job), (end - tile) * Shape.rows);
      const bool is_own = !params_.stores_keys || job.first_row == 0;
      FMHA_ROLLED
      for (int block = blocks.first; block < blocks.end && is_own; ++block) {
        GradientPart own{.of_keys = true,
                         .record = tile * params_.span,
                         .columns = columns,
                         .planes = {has_dv ? sliced::kProbs : sliced::kDs,
                                    of_values ? sliced::kProbs + 1 : planes_},
                         .terms = {job.first_row, job.first_row + rows},
                         .block = block,
                         .of_values = of_values};
        if (narrow_to_seen(job, own)) for_keys(job, own, which);
      }
      tile += ceil_div(rows, Shape.rows);
    }
  }

  // Makes the part's block one of the sequence, and its terms the rows that see that.
  FMHA_DEVICE bool narrow_to_seen(const DecodeJob& job, GradientPart& part) const {
    if (params_.lists.count > 0) {
      part.terms.end = part.terms.first + job.heads;
      return true;
    }
    const Band& band = job.sequence.band;
    const int first = part.terms.first / job.group;
    const Blocks seen =
        band.reached(first, (part.terms.end - 1) / job.group - first + 1, Shape.keys);
    part.block += seen.first;
    if (part.block >= seen.end) return false;
    const Range queries = band.transposed().reached(part.block * Shape.keys, Shape.keys, 1);
    part.terms =
        part.terms & Range{queries.first * job.group.value(), queries.end * job.group.value()};
    return part.terms.count() > 0;
  }

  const sliced::BackwardParams& params_;
  Range round_;
  int planes_;  // that hold anything
};

// Where a part's factors are. A step has Depth terms.
template <Element Type, Tile Shape, bool OfKeys, int Depth>
struct PartFactors : SlicedOperands<Type, Shape> {
  using SlicedOperands<Type, Shape>::params;
  using SlicedOperands<Type, Shape>::job;

  const GradientPart& part;

  // Of each plane.
  FMHA_DEVICE Range steps() const {
    return {part.terms.first / Depth, ceil_div(part.terms.end, Depth)};
  }

  // A tile's records start with the first block that it sees.
  FMHA_DEVICE int record_of(int term) const {
    if constexpr (!OfKeys) return part.record + term / Shape.keys - job.steps.first;
    const int tile = term / Shape.rows;
    const int first_key = job.sequence.band.first_column(tile * Shape.rows / job.group);
    const int first_block = params.lists.count > 0 ? 0 : first_key / Shape.keys;
    return part.record + (tile - job.first_row / Shape.rows) * params.span + part.block -
           first_block;
  }

  // Of the right factor that goes with a plane.
  FMHA_DEVICE RowFormat right_format(int plane) const {
    return this->format(OfKeys && plane == sliced::kProbs ? params.value_dim : params.dim);
  }

  // A function from a packed row, or from a key, to its start in that factor.
  FMHA_DEVICE auto right_rows(int plane) const {
    if constexpr (OfKeys) {
      return this->rows_in(plane == sliced::kProbs ? params.d_o : params.q, right_format(plane));
    } else {
      return this->keys_in(params.k, right_format(plane));
    }
  }

  // Takes the sums from a plane's unit to the next one's, and after the last to true values.
  FMHA_DEVICE float factor_after(int plane) const {
    return unit_of(plane) / (plane > part.planes.first ? unit_of(plane - 1) : 1);
  }

  FMHA_DEVICE float unit_of(int plane) const {
    const auto inputs = this->inputs();
    if (plane == sliced::kProbs) return params.dropout.rescale * inputs.scale(FMHA_SCALE_DO);
    return params.score.scale * inputs.scale(OfKeys ? FMHA_SCALE_Q : FMHA_SCALE_K) *
           (plane == sliced::kExcess ? sliced::kExcessUnit : 1);
  }
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
