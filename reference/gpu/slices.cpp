#include "reference/gpu/slices.hpp"

#include <algorithm>

#include "reference/envelope.hpp"
#include "reference/sizes.hpp"

namespace fmha::reference {
namespace {

double real(Index size) { return static_cast<double>(size); }

// Of a row of Q with its dO, or of K with its V.
double dense_row_bytes(const Attention& a) {
  const auto pitch = [](Index columns) {
    return std::ceil(real(columns) / gpu::kPanel) * gpu::kPanel;
  };
  return (pitch(a.d) + pitch(a.d_v)) * sizeof(std::uint32_t);
}

// What padding adds to a slice of any length.
double padding_bytes(const Attention& a) {
  constexpr double kMostBuffers = 23, kMoreForLists = 9;
  return 2 * gpu::kSquare * dense_row_bytes(a) +
         (kMostBuffers + (a.lists.length > 0 ? kMoreForLists : 0)) * gpu::kAlignment;
}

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
  // Tiles are whole, but for each sequence's last.
  const double rows = real(std::max(a.s, a.s_k));
  const double tiles = rows / gpu::kOwnRows + std::min(rows, real(std::ssize(a.sequences)) + 1);
  const double tasks = (group + 1) * tiles * sizeof(gpu::Task);
  const double inputs = (queries + keys) * (dense_row_bytes(a) + profile_bytes(a)) + bias * kInput +
                        tasks + queries * (sizeof(SoftmaxSums) + sizeof(QueryFacts)) +
                        keys * sizeof(KeyFacts);
  // Outputs are computed one after the other. Each query head has its own sums for dK and dV.
  const bool backward = passes != Passes::kForward;
  const double dbias = backward && a.wants_dbias ? bias * kResult : 0;
  const double by_query = queries * widest * (kSums + kResult) + dbias;
  const double by_key = backward ? keys * widest * (group * kSums + kResult) : 0;
  const double packed = std::max(queries, keys) * widest * kInput;
  const double host = std::max(packed, bias * kInput) + 3 * tasks + queries * sizeof(SoftmaxSums);
  if (a.lists.length == 0) return {inputs + std::max({by_query, by_key, packed}), host};

  // With lists they are computed together.
  const Index members = a.h / std::max<Index>(a.h_k, 1), length = std::min(a.lists.length, a.s_k);
  const double lists = list_bytes(a) + real(a.s) * sizeof(gpu::ListTask) +
                       (real(std::ssize(a.sequences)) + 1) * group * sizeof(Head);
  const double terms = real(gpu::list_batch(a.s, members, length)) * group * real(length) *
                       (backward ? 3 : 1) * gpu::kTermBytes;
  const double outputs = queries * widest * kResult + dbias +
                         (backward ? keys * (real(a.d) + real(a.d_v)) * kSums : 0);
  return {inputs + std::max(lists + terms + outputs, packed), host + 3 * lists};
}

// Those of `kv_heads`, which count through the batch, that the sequence has.
Range heads_of(const Layout& layout, const Sequence& x, Range kv_heads) {
  const Index h_k = layout.heads(Axis::kKeys);
  return kv_heads.offsets_in({x.batch * h_k, (x.batch + 1) * h_k});
}

}  // namespace

Index gpu::slice_length(const Attention& a, Passes passes, double bytes) {
  const double fitting = (bytes - padding_bytes(a)) / std::max(head_bytes(a, passes).device, 1.0);
  return static_cast<Index>(std::max(std::min(fitting, real(a.b) * real(a.h_k)), 1.0));
}

std::int64_t gpu::slice_device_bytes(const Attention& a, Passes passes, Index length) {
  return saturate(real(length) * head_bytes(a, passes).device + padding_bytes(a) +
                  pattern_bytes(a));
}

std::vector<gpu::Task> gpu::tasks_of(const Layout& layout, Range kv_heads, Index members,
                                     Axis axis) {
  std::vector<Task> tasks;
  for (Index sequence = 0; sequence < layout.sequence_count(); ++sequence) {
    const Sequence x = layout.sequence(sequence);
    const Range whole = {0, axis == Axis::kQueries ? x.queries : x.keys};
    const Range own = heads_of(layout, x, kv_heads);
    for (Index n = own.begin * members; n < own.end * members; ++n) {
      const Head head = layout.member(layout.head(Axis::kKeys, sequence, n / members), n % members);
      for (Index first = 0; first < whole.end; first += kOwnRows) {
        const Range tile = whole.piece(first, kOwnRows);
        const Visibility& mask = head.visibility;
        tasks.push_back(
            {head, tile,
             axis == Axis::kQueries ? mask.keys_around(tile) : mask.queries_around(tile)});
      }
    }
  }
  std::ranges::stable_sort(tasks, std::greater(), [](const Task& task) { return task.met.size(); });
  return tasks;
}

gpu::ListWork::ListWork(const Layout& layout, Range kv_heads) {
  for (Index sequence = 0; layout.group() > 0 && sequence < layout.sequence_count(); ++sequence) {
    const Sequence x = layout.sequence(sequence);
    const Range own = heads_of(layout, x, kv_heads);
    for (Index n = own.begin; n < own.end; ++n) {
      const Index first_head = std::ssize(heads);
      std::ranges::copy(layout.members(sequence, n, {0, layout.group()}),
                        std::back_inserter(heads));
      for (Index i = 0; i < x.queries; ++i) {
        const std::span<const std::int32_t> list = layout.list(heads[first_head], i);
        tasks.push_back({first_head, i, Range{0, std::ssize(list)}.moved(std::ssize(keys))});
        keys.insert(keys.end(), list.begin(), list.end());
      }
    }
  }
}

Index gpu::list_batch(Index queries, Index group, Index length) {
  constexpr double kScores = 0x1p22, kMostQueries = 64;
  const double fitting = kScores / std::max(real(group) * real(length), 1.0);
  return static_cast<Index>(std::max(std::min({fitting, kMostQueries, real(queries)}), 1.0));
}

Footprint gpu_footprint(const Attention& a, Passes passes) {
  constexpr double kPageSlack = 0x1p21;  // the driver hands out memory in pages of that size

  double host = 0;
  double device = 0;
  for (const Passes pass : {Passes::kForward, passes}) {
    const Index heads = gpu::slice_length(a, pass, gpu::kSliceBytes);
    host = std::max(host, real(heads) * head_bytes(a, pass).host);
    device = std::max(device, real(gpu::slice_device_bytes(a, pass, heads)));
  }
  return {saturate(common_host_bytes(a, passes) + host), saturate(device + kPageSlack)};
}

}  // namespace fmha::reference
