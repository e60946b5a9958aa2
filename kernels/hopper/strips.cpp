#include "hopper/strips.hpp"

#include <algorithm>
#include <map>

namespace fmha::kernels::hopper {
namespace {

// One KV head of one sequence.
struct Head {
  const Work* first_reader;
  Blocks blocks;  // that any work reads
  int readers = 0;
  int slab = 0;  // where its key 0 would be
  int strips = 0;
};

}  // namespace

void add_strips(const fmha_problem& problem, const Design& design, Agenda& agenda) {
  std::vector<Head> heads;
  std::map<std::pair<int, int>, int> numbers;
  for (Work& work : agenda.work) {
    const auto [entry, is_new] = numbers.try_emplace({work.sequence, work.kv_head}, heads.size());
    if (is_new) heads.push_back({&work, {work.block, work.block}});
    work.gate.index = entry->second;
    Head& head = heads[work.gate.index];
    head.blocks = {std::min(head.blocks.first, work.block),
                   std::max(head.blocks.end, work.block + work.steps)};
    ++head.readers;
  }

  const int block_keys = design.passes.front().block;
  for (Head& head : heads) {
    const Work& work = *head.first_reader;
    const int first = head.blocks.first * block_keys;
    head.slab = static_cast<int>(agenda.strips.size()) * (design.strip_keys / kSlabKeys) -
                first / kSlabKeys;
    head.strips = ceil_div(head.blocks.end * block_keys - first, design.strip_keys);
    const int64_t start = work.batch * problem.v.batch + work.kv_head * problem.v.head;
    for (int strip = 0; strip < head.strips; ++strip) {
      const int key = first + strip * design.strip_keys;
      agenda.strips.push_back({start + (work.keys.first + key) * problem.v.row,
                               work.band.columns - key,
                               {work.gate.index, 0, head.strips + head.readers}});
    }
  }

  for (Work& work : agenda.work) {
    const Head& head = heads[work.gate.index];
    work.record = head.slab;
    work.gate.opens = head.strips;
    work.gate.total = head.strips + head.readers;
  }
  agenda.gates = static_cast<int>(heads.size());
}

}  // namespace fmha::kernels::hopper
