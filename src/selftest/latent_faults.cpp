#include "selftest/latent_faults.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "operands/list_tensors.hpp"

namespace fmha::selftest {
namespace {

using List = std::span<std::int32_t>;
using TileScales = std::array<float, LatentRow::kCodes / LatentRow::kTile>;

void run_with_lists(LaunchBuffers& launch, const std::function<void(List)>& change) {
  Tensor indices = launch.get(Role::kIndices);
  for (std::int64_t row = 0; row < indices.shape().total_rows(); ++row)
    change(list_at(indices, row));
  launch.run_with(Role::kIndices, indices);
}

void run_with_tile_scales(LaunchBuffers& launch, const std::function<void(TileScales&)>& change) {
  Tensor cache = launch.get(Role::kK);
  for (std::int64_t row = 0; row < cache.shape().total_rows(); ++row) {
    std::byte* const stored = cache.data() + cache.offset_of(row) + LatentRow::kScalesOffset;
    TileScales scales{};
    std::memcpy(scales.data(), stored, sizeof scales);
    change(scales);
    std::memcpy(stored, scales.data(), sizeof scales);
  }
  launch.run_with(Role::kK, cache);
}

}  // namespace

// Moving the channels of Q and K alike leaves the scores as they are.
void take_values_from_last_columns(LaunchBuffers& launch) {
  const auto move = [by = launch.problem.d - launch.problem.d_v](auto, std::span<float> values) {
    std::rotate(values.begin(), values.begin() + by, values.end());
  };
  const Tensor q = launch.get(Role::kQ);
  launch.put(Role::kQ, changed(q, move));
  launch.run_with(Role::kK, changed(launch.get(Role::kK), move));
  launch.put(Role::kQ, q);
}

void end_lists_at_first_gap(LaunchBuffers& launch) {
  run_with_lists(launch,
                 [](List list) { std::fill(std::ranges::find(list, kNoKey), list.end(), kNoKey); });
}

// It knows -1, and keeps its reads of any other index within the tensor.
void clamp_indices(LaunchBuffers& launch) {
  run_with_lists(launch, [last = static_cast<std::int32_t>(launch.problem.s_k - 1)](List list) {
    for (std::int32_t& key : list) {
      const std::int32_t clamped = std::clamp(key, 0, last);
      if (key != kNoKey && std::ranges::count(list, clamped) == 0) key = clamped;
    }
  });
}

// It takes the last entry for the largest, and skips the tiles of keys past that.
void take_lists_for_sorted(LaunchBuffers& launch) {
  run_with_lists(launch, [](List list) {
    const std::int32_t reach = list.back() | 63;
    if (reach >= 0)
      std::ranges::replace_if(
          list, [&](std::int32_t key) { return key > reach; }, kNoKey);
  });
}

// Its scatter adds to dK, and nothing clears the rows that no list has.
void leave_unlisted_keys(LaunchBuffers& launch) {
  const Tensor before = launch.get(Role::kDk);
  launch.run();
  launch.put(Role::kDk, changed(launch.get(Role::kDk), [&](auto row, std::span<float> values) {
               if (std::ranges::count(values, 0.0F) == std::ssize(values))
                 before.read_rows(row, values);
             }));
}

void use_first_scale_of_each_row(LaunchBuffers& launch) {
  run_with_tile_scales(launch, [](TileScales& scales) { scales.fill(float{scales[0]}); });
}

// As if they were ue8m0, which is all that some caches hold.
void use_exponents_of_scales(LaunchBuffers& launch) {
  run_with_tile_scales(launch, [](TileScales& scales) {
    for (float& scale : scales) scale = std::exp2(std::logb(scale));
  });
}

void leave_out_rope_columns(LaunchBuffers& launch) {
  launch.run_with(Role::kQ, changed(launch.get(Role::kQ), [](auto, std::span<float> values) {
                    std::ranges::fill(values.subspan(LatentRow::kCodes), 0.0F);
                  }));
}

}  // namespace fmha::selftest
