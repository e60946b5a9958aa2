#include "reference/gpu/slices.hpp"

#include <algorithm>

#include "reference/envelope.hpp"
#include "reference/sizes.hpp"

namespace fmha::reference {
namespace {

double real(Index size) { return static_cast<double>(size); }

// The memory that one KV head and its query heads take.
struct HeadBytes {
  double device = 0;
  double host = 0;
};

HeadBytes head_bytes(const Attention& a, Passes passes) {
  constexpr double kInput = sizeof(std::uint16_t);
  constexpr double kResult = sizeof(double) + sizeof(float);
  constexpr double kSums = sizeof(double) + 2 * sizeof(float);

  const double group = real(a.h) / real(std::max<Index>(a.h_k, 1));
  const double queries = group * real(a.s);
  const double keys = real(a.s_k);
  const double widest = real(std::max(a.d, a.d_v));
  const double inputs = (queries + keys) * (real(a.d) + real(a.d_v)) * kInput +
                        queries * (sizeof(SoftmaxSums) + sizeof(QueryFacts)) +
                        keys * sizeof(KeyFacts);
  // Outputs are computed one after the other. Each query head has its own sums for dK and dV.
  const double per_query = queries * (kSums + kResult);
  const double per_key = passes == Passes::kForward ? 0 : keys * (group * kSums + kResult);
  return {inputs + widest * std::max(per_query, per_key),
          std::max(queries, keys) * widest * kInput + queries * sizeof(SoftmaxSums)};
}

}  // namespace

Index gpu::slice_length(const Attention& a, Passes passes, double bytes) {
  const double fitting = bytes / std::max(head_bytes(a, passes).device, 1.0);
  return static_cast<Index>(std::max(std::min(fitting, real(a.b) * real(a.h_k)), 1.0));
}

Footprint gpu_footprint(const Attention& a, Passes passes) {
  // The driver hands out memory in pages of 2 MiB, and a pass has about ten buffers.
  constexpr double kPageSlack = 0x1p25;

  double host = 0;
  double device = 0;
  for (const Passes pass : {Passes::kForward, passes}) {
    const double heads = real(gpu::slice_length(a, pass, gpu::kSliceBytes));
    host = std::max(host, heads * head_bytes(a, pass).host);
    device = std::max(device, heads * head_bytes(a, pass).device);
  }
  return {saturate(common_host_bytes(a, passes) + host), saturate(device + kPageSlack)};
}

}  // namespace fmha::reference
