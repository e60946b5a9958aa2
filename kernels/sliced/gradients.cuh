// The second launch of a round. A block takes one of the GradientItems at a time.
#pragma once

#include "sliced/product.cuh"
#include "sliced/results.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

template <Element Type, Tile Shape>
class SlicedGradients {
  using OfQueries = RecordProduct<Type, Shape, false>;
  using OfKeys = RecordProduct<Type, Shape, true>;
  static constexpr int kTileBytes = larger(OfQueries::kBytes, OfKeys::kBytes);

 public:
  static constexpr int kThreads = OfKeys::kThreads;
  static constexpr int kSharedBytes = kTileBytes + 16;  // with a ticket
  // So that one block's additions to memory run under another's products.
  static constexpr int kResident = larger(Shape.resident, 2);

  static FMHA_DEVICE void run(const sliced::BackwardParams& params) {
    const auto for_queries = [&](const DecodeJob& job, const GradientPart& part) {
      const typename OfQueries::OwnPart own(warp_index());
      typename OfQueries::Result dq;
      OfQueries(params, job, part).multiply(dq, own);
      store_dq<Type>(params, job, part, dq, own.row, own.column);
    };
    const auto for_keys = [&](const DecodeJob& job, const GradientPart& part, RunPart which) {
      const typename OfKeys::OwnPart own(warp_index());
      typename OfKeys::Result sums;
      OfKeys(params, job, part).multiply(sums, own);
      if (params.in_turns) {
        which.turn<WholeBlock>(params).wait();
      } else {
        sync_block();
      }
      if (params.stores_keys)
        return store_keys<Type, Shape>(params, job, part, sums, own.row, own.column);
      KeyAdder<Shape, OfKeys::OwnPart::kRows>(params, job, part, own.row).add(sums, own.column);
    };
    const GradientItems<Type, Shape> items(params);
    for_own_items(params, items.count(), [&](int item) {
      // An item waits only for earlier ones. Tickets make sure that those have started.
      if (params.in_turns) {
        item = draw_for_team<WholeBlock>(&params.counters->gradients.ticket,
                                         shared_at<int>(shared_base() + kTileBytes));
      }
      items.take(item, for_queries, for_keys,
                 [&](RunPart which) { which.pass<WholeBlock>(params); });
    });
  }
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
