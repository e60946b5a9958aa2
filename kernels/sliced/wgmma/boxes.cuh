#pragma once

#include "decode/job.cuh"
#include "sliced/wgmma/params.hpp"
#include "sm90/tma.cuh"

namespace fmha::kernels {
inline namespace FMHA_TARGET {

// Some packed rows or keys of a job's sequence, as the maps have them. Past its end are zeros.
struct Box {
  static constexpr int kBytes = SharedTile<sliced::kBoxRows, kPanelColumns>::kBytes;

  sm90::Origin origin;

  static FMHA_DEVICE Box of_rows(const DecodeJob& job, int packed) {
    const PackedRow at = job.unpack(packed);
    return of(job, at.head, job.sequence.first_query, job.sequence.band.rows, at.query);
  }

  static FMHA_DEVICE Box of_keys(const DecodeJob& job, int key) {
    return of(job, job.kv_head, job.sequence.first_key, job.sequence.band.columns, key);
  }

  // One panel. For one thread.
  FMHA_DEVICE void load(const sliced::WgmmaParams& params, int input, int column, uint32_t target,
                        sm90::Barrier barrier) const {
    const sm90::TensorMap& map = params.maps[input];
    sm90::load_tensor(target, map.descriptor, origin.packed_corner_in(map, column), barrier);
  }

 private:
  static FMHA_DEVICE Box of(const DecodeJob& job, int head, int first, int count, int row) {
    return {{job.sequence.batch, head, first + count, kRaggedRows - count + row}};
  }
};

}  // namespace FMHA_TARGET
}  // namespace fmha::kernels
