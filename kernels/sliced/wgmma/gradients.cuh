// sliced/gradients.cuh for sm_90a. A stage has 64 terms: of a record, which comes by TMA, and of a
// part's columns of K, Q or dO.
#pragma once

#include "sliced/results.cuh"
#include "sliced/wgmma/boxes.cuh"
#include "sliced/wgmma/roles.cuh"
#include "sm90/row_copier.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// ptxas refuses a product of 256 columns in a block of four warpgroups, so all helpers share one.
template <Element Type, Tile Shape>
class WgmmaGradients : public Roles<2, 1> {
  static_assert(Shape.rows == 2 * kGroupRows && Shape.keys == Shape.rows);
  static constexpr int kStages = Shape.stages;
  static constexpr int kDepth = kPanelColumns;
  using Params = sliced::WgmmaParams;
  using Gathered = GatheredRows<Type, Loaders::kThreads, kDepth, kPanelColumns>;
  using Square = typename Gathered::Target;  // each warpgroup's left factor, or a right one's panel
  static constexpr int kStageBytes = (2 + sliced::kWidestPart / kPanelColumns) * Square::kBytes;
  using Slot = sm90::Cursor<kStages>;
  using Stream = ProductStream<Type, kStages>;
  template <bool OfKeys>
  using Factors = PartFactors<Type, Shape, OfKeys, kDepth>;

  struct Task {
    DecodeJob job;
    GradientPart part;
    RunPart which;
    bool only_passes;  // its turn
    bool repeats;      // the right factors of the task before
  };

 public:
  struct Shared {
    unsigned char stages[kStages][kStageBytes];
    TaskQueue<Task, Planners> queue;
    sm90::Ring<kStages> ring;

    FMHA_DEVICE void init() {
      queue.init(Loaders::kThreads + kLanes + Consumers::kThreads);
      ring.init(Loaders::kWarps + 1, Consumers::kWarps);
    }

    FMHA_DEVICE Square left(Slot at, int group) const {
      return {sm90::shared_address(stages) + at.slot() * kStageBytes + group * Square::kBytes};
    }

    FMHA_DEVICE uint32_t right(Slot at) const { return left(at, 2).address; }
  };

  static constexpr int kSharedBytes = sizeof(Shared);
  static constexpr int kResident = 1;
  static constexpr int kLoaderRegisters = 104;
  static constexpr int kConsumerRegisters = 200;

  static FMHA_DEVICE void run(const Params& params) { run_roles<WgmmaGradients>(params); }

  // One warp of the planners' group loads the records.
  static FMHA_DEVICE void plan(const Params& params, Shared& shared) {
    if (Planners::warp() == 0) {
      post_items(params, shared);
    } else if (Planners::warp() == 1) {
      Slot next;
      for_products(params, shared, [&](const auto& factors, const Task& /*task*/) {
        load_records(factors, shared, next);
      });
    }
  }

  static FMHA_DEVICE void load(const Params& params, Shared& shared) {
    Slot next;
    int repeated = 0;
    for_products(params, shared, [&](const auto& factors, const Task& task) {
      // A query's rows stay in the stages for all its blocks of keys, if they return to the same.
      const int steps = uniform(factors.part.planes.count() * factors.steps().count());
      repeated = uniform(task.repeats ? repeated + steps : 0);
      if (repeated >= kStages && kStages % steps == 0) {
#pragma unroll 1
        for (int step = 0; step < steps; ++step)
          shared.ring.full(shared.ring.wait_empty(next)).arrive_for_warp();
      } else if (is_mapped(params, factors)) {
        load_boxes(params, factors, shared, next);
      } else {
        gather(factors, shared, next);
      }
    });
  }

  static FMHA_DEVICE void consume(const Params& params, Shared& shared) {
    Stream stream(shared.ring);
    for_products(
        params, shared,
        [&](const auto& factors, const Task& task) {
          with_width(panels_of(factors.part), [&](auto width) {
            make<decltype(width)::kColumns>(params, factors, task.which, shared, stream);
          });
        },
        [&](RunPart which) { which.pass<Consumers>(params); });
  }

 private:
  static FMHA_DEVICE int panels_of(const GradientPart& part) {
    return uniform(larger(ceil_div(part.columns.count(), kPanelColumns), 2));
  }

  template <int Panels>
  struct Width {
    static constexpr int kColumns = Panels * kPanelColumns;
  };

  template <class Visit>
  static FMHA_DEVICE void with_width(int panels, Visit visit) {
    if (panels == 2) return visit(Width<2>{});
    if (panels == 3) return visit(Width<3>{});
    visit(Width<sliced::kWidestPart / kPanelColumns>{});
  }

  static FMHA_DEVICE Range uniform_range(Range range) {
    return {uniform(range.first), uniform(range.end)};
  }

  static FMHA_DEVICE void post_items(const Params& params, Shared& shared) {
    if (block_index() == 0 && Planners::leads()) params.counters->scores_ticket = 0;
    const GradientItems<Type, Shape> items(params);
    shared.queue.serve(&params.counters->gradients.ticket, items.count(), [&](int item, auto post) {
      bool repeats = false;
      const auto product = [&](const DecodeJob& job, const GradientPart& part, RunPart which = {}) {
        post([&](Task& task) {
          if (Planners::leads()) task = {job, part, which, false, repeats};
        });
        repeats = params.lists.count > 0;
      };
      items.take(item, product, product, [&](RunPart which) {
        post([&](Task& task) {
          if (!Planners::leads()) return;
          task.which = which;
          task.only_passes = true;
        });
      });
    });
  }

  template <class Multiply, class Pass>
  static FMHA_DEVICE void for_products(const Params& params, const Shared& shared,
                                       Multiply multiply, Pass pass) {
    shared.queue.for_each([&](const Task& task) {
      if (all_lanes(task.only_passes)) return pass(task.which);
      if (all_lanes(task.part.of_keys))
        return multiply(Factors<true>{{params, task.job}, task.part}, task);
      multiply(Factors<false>{{params, task.job}, task.part}, task);
    });
  }

  template <class Multiply>
  static FMHA_DEVICE void for_products(const Params& params, const Shared& shared,
                                       Multiply multiply) {
    for_products(params, shared, multiply, [](RunPart /*which*/) {});
  }

  // A warpgroup without rows has no part in a record.
  template <bool OfKeys>
  static FMHA_DEVICE void load_records(const Factors<OfKeys>& shared_factors, Shared& shared,
                                       Slot& next) {
    using Plane = SharedTile<Shape.rows, Shape.keys>;
    const DecodeJob job = shared_factors.job;
    const GradientPart part = shared_factors.part;
    const Factors<OfKeys> factors{{shared_factors.params, job}, part};
    const int groups = OfKeys ? 2 : ceil_div(job.rows, kGroupRows);
    // Where the parts are far apart, L2 must keep the sums instead.
    const uint64_t policy = sm90::l2_policy(OfKeys && factors.params.by_parts);
#pragma unroll 1
    for (int plane = part.planes.end - 1; plane >= part.planes.first; --plane) {
#pragma unroll 1
      for (int step = factors.steps().first; step < factors.steps().end; ++step) {
        const auto* const source = reinterpret_cast<const char*>(
            factors.plane(factors.record_of(step * kDepth), plane).data);
        const Slot at = shared.ring.wait_empty(next);
        if (!sm90::elect_one()) continue;
        shared.ring.full(at).expect(groups * Square::kBytes);
#pragma unroll
        for (int group = 0; group < 2; ++group) {
          if (group >= groups) continue;
          const int panel = OfKeys ? group : step % 2;
          const int row = (OfKeys ? step % 2 : group) * kGroupRows;
          sm90::load_bytes(shared.left(at, group).address,
                           source + Plane{0}.from_row(row).panel(panel).address, Square::kBytes,
                           shared.ring.full(at), policy);
        }
      }
    }
  }

  template <bool OfKeys>
  static FMHA_DEVICE bool is_mapped(const Params& params, const Factors<OfKeys>& /*factors*/) {
    return OfKeys ? params.maps_rows : params.maps_keys;
  }

  // The warps take the panels in turns.
  template <bool OfKeys>
  static FMHA_DEVICE void load_boxes(const Params& params, const Factors<OfKeys>& factors,
                                     Shared& shared, Slot& next) {
    const Range planes = uniform_range(factors.part.planes);
    const Range steps = uniform_range(factors.steps());
    const int column = uniform(factors.part.columns.first);
    const int panels = panels_of(factors.part);
    const int own = Loaders::warp();
    const DecodeJob job = factors.job;
#pragma unroll 1
    for (int plane = planes.end - 1; plane >= planes.first; --plane) {
      const int input = !OfKeys ? sliced::kK : plane == sliced::kProbs ? sliced::kDo : sliced::kQ;
#pragma unroll 1
      for (int step = steps.first; step < steps.end; ++step) {
        const Box box =
            OfKeys ? Box::of_rows(job, step * kDepth) : Box::of_keys(job, step * kDepth);
        const Slot at = shared.ring.wait_empty(next);
        if (!sm90::elect_one()) continue;
        shared.ring.full(at).expect(ceil_div(panels - own, Loaders::kWarps) * Box::kBytes);
#pragma unroll 1
        for (int panel = own; panel < panels; panel += Loaders::kWarps) {
          box.load(params, input, column + panel * kPanelColumns,
                   shared.right(at) + panel * Box::kBytes, shared.ring.full(at));
        }
      }
    }
  }

  // A list's entries are read a step ahead.
  template <bool OfKeys>
  static FMHA_DEVICE void gather(const Factors<OfKeys>& factors, Shared& shared, Slot& next) {
    const Range planes = uniform_range(factors.part.planes);
    const Range steps = uniform_range(factors.steps());
    const int column = factors.part.columns.first;
    const int panels = panels_of(factors.part);
    const TileKeys keys(factors.params.lists, factors.job);
    int entries[Gathered::kPasses];
    const auto read_entries = [&](int step) {
#pragma unroll
      for (int pass = 0; pass < Gathered::kPasses; ++pass) {
        const int term = step * kDepth + Gathered::row_in(pass);
        entries[pass] = OfKeys ? term : keys.entry(term);
      }
    };
#pragma unroll 1
    for (int plane = planes.end - 1; plane >= planes.first; --plane) {
      const auto start_of = factors.right_rows(plane);
      read_entries(steps.first);
#pragma unroll 1
      for (int step = steps.first; step < steps.end; ++step) {
        const uint8_t* starts[Gathered::kPasses];
#pragma unroll
        for (int pass = 0; pass < Gathered::kPasses; ++pass)
          starts[pass] = start_of(OfKeys ? entries[pass] : keys.key_of(entries[pass]));
        read_entries(step + 1);
        const Slot at = shared.ring.wait_empty(next);
        copy_rows(starts, factors.right_format(plane), column, panels, shared.right(at));
        sm90::arrive_after_copies(shared.ring.full(at));
      }
    }
  }

  static FMHA_DEVICE void copy_rows(const uint8_t* const (&starts)[Gathered::kPasses],
                                    RowFormat format, int column, int panels, uint32_t target) {
    if (is_fp8(format.type)) {
      Gathered rows;
      rows.aim_by_pass(format, [&](int pass) { return starts[pass]; });
#pragma unroll 1
      for (int panel = 0; panel < panels; ++panel)
        rows.start({target + panel * Square::kBytes}, column + panel * kPanelColumns);
      return;
    }
    // Two warps keep up only if a row's panels share its address.
    with_width(panels, [&](auto width) {
#pragma unroll
      for (int pass = 0; pass < Gathered::kPasses; ++pass) {
        const auto* const start = reinterpret_cast<const char*>(starts[pass]);
        const sm90::RowCopier copier(lane_index(), start,
                                     start != nullptr ? format.columns - column : 0);
        const int first = Gathered::row_in(pass) - sm90::RowCopier::row_of(lane_index());
        copier.copy(SharedTile<kDepth, decltype(width)::kColumns>{target}, first, 2U * column);
      }
    });
  }

  template <int Columns, bool OfKeys>
  static FMHA_DEVICE void make(const Params& params, const Factors<OfKeys>& factors,
                               const RunPart& which, const Shared& shared, Stream& stream) {
    const int row = 16 * Consumers::warp();
    const int group = row / kGroupRows;
    const Range planes = uniform_range(factors.part.planes);
    const int steps = uniform(factors.steps().count());
    Sums<16, Columns> sums;
    const auto multiply = [&] {
#pragma unroll 1
      for (int plane = planes.end - 1; plane >= planes.first; --plane) {
        const float factor = factors.factor_after(plane);
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
          const Slot at = stream.take(!is_mapped(params, factors));
          const auto right = sm90::over_rows(SharedTile<kDepth, Columns>{shared.right(at)});
          if constexpr (OfKeys) {
            stream.add(sums.strips[0], sm90::over_rows(shared.left(at, group)), right, 1);
          } else {
            stream.add(sums.strips[0], sm90::over_columns(shared.left(at, group)), right, 1);
          }
        }
        stream.finish(sums.strips[0]);
        sums.strips[0].scale_by(factor);
      }
    };
    if constexpr (OfKeys) {
      const KeyAdder<Shape, 16> adder(params, factors.job, factors.part, row);
      multiply();
      if (params.stores_keys)
        return store_keys<Type, Shape>(params, factors.job, factors.part, sums, row, 0);
      if (params.in_turns) which.turn<Consumers>(params).wait();
      adder.add(sums, 0);
    } else if (uniform(factors.job.rows) > group * kGroupRows) {
      multiply();
      store_dq<Type>(params, factors.job, factors.part, sums, row, 0);
    } else {
      stream.skip(planes.count() * steps);
    }
  }
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
