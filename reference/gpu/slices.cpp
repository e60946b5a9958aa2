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
  const double bias = a.has_bias ? queries * real(a.bias_columns) : 0;
  // Tiles have 32 rows or more, but for each sequence's last.
  const double rows = real(std::max(a.s, a.s_k));
  const double tiles = rows / 32 + std::min(rows, real(std::ssize(a.sequences)) + 1);
  const double tasks = (group + 1) * tiles * sizeof(gpu::Task);
  const double inputs = ((queries + keys) * (real(a.d) + real(a.d_v)) + bias) * kInput + tasks +
                        queries * (sizeof(SoftmaxSums) + sizeof(QueryFacts)) +
                        keys * sizeof(KeyFacts);
  // Outputs are computed one after the other. Each query head has its own sums for dK and dV.
  const bool backward = passes != Passes::kForward;
  const double by_query =
      queries * widest * (kSums + kResult) + (backward && a.wants_dbias ? bias * kResult : 0);
  const double by_key = backward ? keys * widest * (group * kSums + kResult) : 0;
  const double packed = std::max(std::max(queries, keys) * widest, bias) * kInput;
  return {inputs + std::max(by_query, by_key), packed + 2 * tasks + queries * sizeof(SoftmaxSums)};
}

}  // namespace

Index gpu::slice_length(const Attention& a, Passes passes, double bytes) {
  const double fitting = bytes / std::max(head_bytes(a, passes).device, 1.0);
  return static_cast<Index>(std::max(std::min(fitting, real(a.b) * real(a.h_k)), 1.0));
}

std::vector<gpu::Task> gpu::tasks_of(const Layout& layout, Range kv_heads, Index members, Axis axis,
                                     Index tile) {
  const Index h_k = layout.heads(Axis::kKeys);
  std::vector<Task> tasks;
  for (Index sequence = 0; sequence < layout.sequence_count(); ++sequence) {
    const Sequence x = layout.sequence(sequence);
    const Range whole = {0, axis == Axis::kQueries ? x.queries : x.keys};
    const Range own = kv_heads.offsets_in({x.batch * h_k, (x.batch + 1) * h_k});
    for (Index n = own.begin * members; n < own.end * members; ++n) {
      const Head head = layout.member(layout.head(Axis::kKeys, sequence, n / members), n % members);
      for (Index first = 0; first < whole.end; first += tile) {
        tasks.push_back({head, whole.piece(first, tile)});
      }
    }
  }
  return tasks;
}

Footprint gpu_footprint(const Attention& a, Passes passes) {
  // The driver hands out memory in pages of 2 MiB, and a pass has about sixteen buffers.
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
