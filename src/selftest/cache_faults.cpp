#include "selftest/cache_faults.hpp"

#include <algorithm>
#include <complex>

#include "operands/length_tensors.hpp"
#include "tensors/cache_map.hpp"

namespace fmha::selftest {
namespace {

// Sequence `to` has that page of sequence `from`.
void run_with_page_of(LaunchBuffers& launch, std::int64_t page, std::int64_t from,
                      std::int64_t to) {
  const CacheMap map(launch.problem);
  const std::int64_t stride = cache_extents(launch.problem).table_stride;
  std::vector<std::int32_t> table = map.block_table();
  table[to * stride + page] = table[from * stride + page];
  const Region region = launch.region(Role::kBlockTable);
  launch.write(region, table.data());
  launch.run();
  launch.write(region, map.block_table().data());
}

}  // namespace

void read_a_wrong_page(LaunchBuffers& launch) { run_with_page_of(launch, 1, 1, 0); }

void share_a_page_too_many(LaunchBuffers& launch) {
  run_with_page_of(launch, launch.problem.shared_prefix / launch.problem.page_block_size, 0, 1);
}

void swap_counts_of_new_keys(LaunchBuffers& launch) {
  Problem swapped = launch.problem;
  std::ranges::reverse(swapped.seqlens_knew);
  launch.run_with(Role::kSeqlensNew, length_tensor(swapped, Role::kSeqlensNew));
}

void append_without_scale(LaunchBuffers& launch) {
  float scales[FMHA_SCALE_COUNT];
  launch.get(Role::kScales).read_rows(0, scales);
  launch.run_with(Role::kVNew, scaled(launch.get(Role::kVNew), scales[FMHA_SCALE_V]));
}

// The backend still turns a row by its own angles, so here it gets the difference.
void turn_one_too_far(LaunchBuffers& launch, Role role) {
  const Problem& p = launch.problem;
  const Tensor cosines = launch.get(Role::kRotaryCos);
  const Tensor sines = launch.get(Role::kRotarySin);
  const std::int64_t pairs = p.rotary_dim / 2;
  std::vector<float> cos(cosines.shape().elements());
  std::vector<float> sin(cos.size());
  cosines.read_rows(0, cos);
  sines.read_rows(0, sin);
  const auto turn = [&](std::int64_t position, std::int64_t pair) {
    const std::int64_t at = position % cosines.shape().rows * pairs + pair;
    return std::complex(cos[at], sin[at]);
  };
  const std::int64_t rows = shape_of(p, role).rows;
  launch.run_with(role, changed(launch.get(role), [&](std::int64_t row, std::span<float> values) {
                    const std::int64_t position = p.s_k - p.s_knew + row % rows;
                    for (std::int64_t c = 0; c < pairs; ++c) {
                      const auto turned = std::complex(values[2 * c], values[2 * c + 1]) *
                                          turn(position + 1, c) / turn(position, c);
                      values[2 * c] = turned.real();
                      values[2 * c + 1] = turned.imag();
                    }
                  }));
}

void forget_to_append(LaunchBuffers& launch, Role role) {
  const Tensor before = launch.get(role);
  launch.run();
  launch.put(role, before);
}

void append_one_row_early(LaunchBuffers& launch) {
  Tensor wrong[] = {launch.get(Role::kK), launch.get(Role::kV)};
  launch.run();
  for (Tensor* cache = wrong; const Role role : {Role::kK, Role::kV}) {
    const Tensor right = launch.get(role);
    std::vector<std::byte> bytes(right.shape().row_bytes());
    for (const std::int64_t row : appended_rows(launch.problem)) {
      right.copy_row(row, right.shape().columns, bytes.data());
      cache->paste_row(row - 1, bytes.data());
    }
    launch.put(role, *cache++);
  }
}

}  // namespace fmha::selftest
