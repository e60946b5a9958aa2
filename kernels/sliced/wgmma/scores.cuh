// sliced/scores.cuh for sm_90a. A slot of the ring is a panel of Q, K, dO or V. A record's planes
// lie in the workspace as they do in shared memory.
#pragma once

#include "sliced/record.cuh"
#include "sliced/wgmma/boxes.cuh"
#include "sliced/wgmma/roles.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Element Type, Tile Shape>
class WgmmaScores : public Roles<kGroupWarps, 2> {
  static constexpr int kRows = Shape.rows;
  static_assert(kRows == 2 * kGroupRows && Shape.keys == kRows);
  using Params = sliced::WgmmaParams;
  using Gathered = GatheredRows<Type, Loaders::kThreads, kRows, kPanelColumns>;
  using Panel = typename Gathered::Target;
  using Writer = RecordWriter<Type, Shape, 16, Shape.keys>;
  static constexpr int kPanels = 13;  // that fit beside the tasks
  static constexpr int kSlots = kPanels - Writer::kBytes / Panel::kBytes;
  using Slot = sm90::Cursor<kSlots>;

  struct Task {
    RecordSides<Shape> sides;
    const uint8_t* starts[sliced::kInputs][kRows];
    DecodeJob job;
    int record;
    int block;
  };

  // The order of the panels. Where V is in K, one panel of that serves both products.
  struct Steps {
    int of_both;    // Q, K, dO
    int of_keys;    // Q, K
    int of_values;  // dO, V

    FMHA_DEVICE explicit Steps(const Params& params)
        : of_both(params.v_in_k ? ceil_div(params.value_dim, kPanelColumns) : 0),
          of_keys(ceil_div(params.dim, kPanelColumns) - of_both),
          of_values(ceil_div(params.value_dim, kPanelColumns) - of_both) {}

    FMHA_DEVICE int panels() const { return 3 * of_both + 2 * (of_keys + of_values); }

    // Calls one of the two with an input and a column, for each panel.
    template <class OfRows, class OfKeys>
    FMHA_DEVICE void for_panels(OfRows for_rows, OfKeys for_keys) const {
      const int of_d = of_both + of_keys;
#pragma unroll 1
      for (int step = 0; step < of_d + of_values; ++step) {
        const int column = (step < of_d ? step : step - of_d) * kPanelColumns;
        for_rows(step < of_d ? sliced::kQ : sliced::kDo, column);
        for_keys(step < of_d ? sliced::kK : sliced::kV, column);
        if (step < of_both) for_rows(sliced::kDo, column);
      }
    }
  };

 public:
  struct Shared {
    unsigned char planes[Writer::kBytes];
    unsigned char panels[kSlots][Panel::kBytes];
    TaskQueue<Task, Planners> queue;
    sm90::Ring<kSlots> ring;

    FMHA_DEVICE void init() {
      queue.init(kThreads - Planners::kThreads);
      ring.init(Loaders::kWarps, Consumers::kWarps);
    }

    FMHA_DEVICE Panel panel(Slot at) const {
      return {sm90::shared_address(panels) + at.slot() * Panel::kBytes};
    }
  };

  static constexpr int kSharedBytes = sizeof(Shared);
  static constexpr int kLoaderRegisters = 48;
  static constexpr int kConsumerRegisters = 208;

  static FMHA_DEVICE void run(const Params& params) { run_roles<WgmmaScores>(params); }

  // A warp takes about as long over a panel as its products do. So rows and keys each have their
  // own, which passes over the other's slots. Those are too few for it to miss a lap.
  static FMHA_DEVICE void plan(const Params& params, Shared& shared) {
    if (Planners::warp() < Planners::kWarps) {
      post_records(params, shared);
    } else if (Planners::warp() == Planners::kWarps) {
      load_boxes<false>(params, shared);
    } else {
      load_boxes<true>(params, shared);
    }
  }

  static FMHA_DEVICE void load(const Params& params, Shared& shared) {
    const Steps steps(params);
    Slot next;
    shared.queue.for_each([&](const Task& task) {
      if (params.maps_rows && params.maps_keys) return;
      steps.for_panels(
          [&](int input, int column) {
            const Slot at = next.next();
            if (!params.maps_rows) gather(params, shared, at, task, input, column, 1);
          },
          [&](int input, int column) {
            const Slot at = next.next();
            const int64_t stride = input == sliced::kV ? params.v.column : 1;
            if (!params.maps_keys) gather(params, shared, at, task, input, column, stride);
          });
    });
  }

  static FMHA_DEVICE void consume(const Params& params, Shared& shared) {
    const Steps steps(params);
    const int row = 16 * Consumers::warp();
    const int group_row = row / kGroupRows * kGroupRows;
    const bool gathers_rows = !params.maps_rows;
    const bool gathers_keys = !params.maps_keys;
    ProductStream<Type, kSlots> stream(shared.ring);
    const auto add = [&](auto& sums, Slot left, Slot right, int frees) {
      stream.add(sums, sm90::over_columns(shared.panel(left).from_row(group_row)),
                 sm90::over_columns(shared.panel(right)), frees);
    };
    const auto add_pairs = [&](auto& sums, int count) {
#pragma unroll 1
      for (; count > 0; --count) {
        const Slot left = stream.take();
        add(sums, left, stream.take(gathers_rows || gathers_keys), 2);
      }
      stream.finish(sums);
    };
    shared.queue.for_each([&](const Task& task) {
      if (uniform(task.job.rows) <= group_row) return stream.skip(steps.panels());
      Accumulator<Shape.keys> scores{};
      Accumulator<Shape.keys> dp{};
#pragma unroll 1
      for (int count = steps.of_both; count > 0; --count) {
        const Slot q = stream.take();
        const Slot k = stream.take(gathers_rows || gathers_keys);
        add(scores, q, k, 1);
        add(dp, stream.take(gathers_rows), k, 2);
      }
      stream.finish(scores, dp);
      add_pairs(scores, steps.of_keys);
      add_pairs(dp, steps.of_values);
      sm90::wait_for_stores_to_read();
      __syncwarp();
      Writer(params, task.job, task.sides, row, 0).write(scores, dp, task.block);
      send({params, task.job}, task.record, row);
    });
    sm90::wait_for_stores();
  }

 private:
  static FMHA_DEVICE void post_records(const Params& params, Shared& shared) {
    if (block_index() == 0 && Planners::leads()) params.counters->gradients = {};
    const Range round = round_of<Shape>(params);
    const auto plan = [&](int item, auto post) {
      for_records<Shape>(params, round, item, [&](const DecodeJob& job, int record, int block) {
        post([&](Task& task) {
          if (Planners::leads()) {
            task.job = job;
            task.record = record;
            task.block = block;
          }
          fill_sides({params, job}, block, task);
        });
      });
    };
    shared.queue.serve(&params.counters->scores_ticket, round.count() * params.makers, plan);
  }

  static FMHA_DEVICE void fill_sides(const SlicedOperands<Type, Shape>& operands, int block,
                                     Task& task) {
    const sliced::BackwardParams& params = operands.params;
    const RowFormat format = operands.format(params.dim);
    const TileKeys keys(params.lists, operands.job);
    const auto fill = [&](int own, int entry, RowStatistics statistics) {
      const int packed = operands.job.first_row + own;
      const int key = keys.key_of(entry);
      task.sides.rows[own] = statistics;
      task.sides.keys[own] = key;
      task.starts[sliced::kQ][own] = operands.rows_in(params.q, format)(packed);
      task.starts[sliced::kDo][own] = operands.rows_in(params.d_o, format)(packed);
      task.starts[sliced::kK][own] = operands.keys_in(params.k, format)(key);
      task.starts[sliced::kV][own] = operands.keys_in(params.v, format)(key);
    };
    int entry = keys.entry(block * Shape.keys + Planners::thread());
#pragma unroll 1
    for (int own = Planners::thread(); own < kRows; own += Planners::kThreads) {
      const int following = keys.entry(block * Shape.keys + own + Planners::kThreads);
      fill(own, entry, statistics_of(operands, own));
      entry = following;
    }
  }

  // A warpgroup without rows gets none. One thread arrives for all the loaders.
  template <bool OfKeys>
  static FMHA_DEVICE void load_boxes(const Params& params, Shared& shared) {
    const Steps steps(params);
    Slot next;
    shared.queue.for_each([&](const Task& task) {
      if (!(OfKeys ? params.maps_keys : params.maps_rows)) return;
      const auto box_from = [&](int row) {
        return OfKeys ? Box::of_keys(task.job, task.block * Shape.keys + row)
                      : Box::of_rows(task.job, task.job.first_row + row);
      };
      const Box first = box_from(0);
      const Box second = box_from(sliced::kBoxRows);
      const bool has_second = OfKeys || uniform(task.job.rows) > sliced::kBoxRows;
      const auto pass = [&](int /*input*/, int /*column*/) { next.next(); };
      const auto load = [&](int input, int column) {
        const Slot at = shared.ring.wait_empty(next);
        if (!sm90::elect_one()) return;
        const sm90::Barrier full = shared.ring.full(at);
        full.expect(has_second ? 2 * Box::kBytes : Box::kBytes);
        first.load(params, input, column, shared.panel(at).address, full);
        if (has_second)
          second.load(params, input, column, shared.panel(at).address + Box::kBytes, full);
#pragma unroll
        for (int warp = 1; warp < Loaders::kWarps; ++warp) full.arrive();
      };
      if constexpr (OfKeys) {
        steps.for_panels(pass, load);
      } else {
        steps.for_panels(load, pass);
      }
    });
  }

  static FMHA_DEVICE void gather(const Params& params, Shared& shared, Slot at, const Task& task,
                                 int input, int column, int64_t column_stride) {
    const int columns = input < sliced::kDo ? params.dim : params.value_dim;
    Gathered rows;
    rows.aim(SlicedOperands<Type, Shape>{params, task.job}.format(columns),
             [&](int row) { return task.starts[input][row]; });
    shared.ring.empty(at).wait(at.parity() ^ 1);
    if (column_stride != 1) {
      rows.load_by_columns(shared.panel(at), column, column_stride);
    } else {
      rows.start(shared.panel(at), column);
    }
    sm90::arrive_after_copies(shared.ring.full(at));
  }

  // Stores the warp's 16 rows.
  static FMHA_DEVICE void send(const SlicedOperands<Type, Shape>& operands, int record, int row) {
    sm90::fence_async_proxy();
    __syncwarp();
    if (!sm90::elect_one()) return;
    auto* const target = reinterpret_cast<char*>(operands.plane(record, 0).data);
#pragma unroll
    for (int panel = 0; panel < Writer::kBytes / Panel::kBytes; ++panel) {
      const int offset = panel * Panel::kBytes + row * Panel::kRowBytes;
      sm90::store_bytes(target + offset, Writer::plane(0).address + offset, 16 * Panel::kRowBytes,
                        sm90::l2_policy(true));
    }
    sm90::commit_stores();
  }
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
