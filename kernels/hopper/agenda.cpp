#include "hopper/agenda.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "hopper/chores.hpp"
#include "hopper/strips.hpp"
#include "hopper/tiles.hpp"

namespace fmha::kernels::hopper {
namespace {

const Costs& costs_of(const Work& tile, const Pass& pass) {
  const auto groups = static_cast<size_t>(ceil_div(tile.band.rows - tile.start, kGroupRows));
  return groups > 0 && groups <= pass.thin.size() ? pass.thin[groups - 1] : pass.costs;
}

Work part_of(Work work, const Task& task, int swept_heads) {
  work.steps = task.steps;
  if (work.job == Job::kQueries) {
    work.block += task.first_step;
  } else {
    work.block -= task.first_step / swept_heads;
    work.skipped = task.first_step % swept_heads;
  }
  return work;
}

// Work that writes the same rows of the same output is a part of one tile. Returns how many are.
int number_parts(std::vector<Work>& list) {
  const auto output_of = [&](int index) {
    const Work& work = list[index];
    return std::tuple(work.job, work.sequence, work.job == Job::kKeys ? work.kv_head : work.head,
                      work.start);
  };
  std::vector<int> order(list.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, output_of);
  int partials = 0;
  for (auto first = order.begin(); first != order.end();) {
    const auto end = std::find_if(first, order.end(),
                                  [&](int index) { return output_of(index) != output_of(*first); });
    const auto parts = static_cast<int>(end - first);
    for (int part = 0; part < parts && parts > 1; ++part) {
      Work& work = list[first[part]];
      work.part = part;
      work.parts = parts;
      work.partial = partials;
    }
    if (parts > 1) partials += parts;
    first = end;
  }
  return partials;
}

std::vector<Work> list_chores(const fmha_problem& problem, const Design& design,
                              const std::vector<Work>& sequences) {
  std::vector<Work> chores;
  for (const Work& sequence : sequences) {
    for (int head = 0; head < problem.h; ++head) {
      Work chore = for_head(sequence, head, problem, design);
      for (int end = sequence.records; end > 0; end = chore.block) {
        chore.steps = std::min(end, kChoreRecords);
        chore.block = end - chore.steps;
        for (const Job job : {Job::kPrepare, Job::kFinish}) {
          chore.job = job;
          chores.push_back(chore);
        }
      }
    }
  }
  return chores;
}

// A work passes its gate once all that gate's work of earlier jobs has raised it.
void set_gates(Agenda& agenda, const Design& design) {
  constexpr int kJobs = static_cast<int>(Job::kFinish) + 1;
  const Job first_job = design.chores ? Job::kPrepare : design.passes.front().job;
  std::array<int, kJobs> raises{};
  raises[static_cast<int>(first_job)] = design.passes.front().signals;
  for (const Pass& pass : design.passes) raises[static_cast<int>(pass.job)] = pass.signals;

  std::vector<std::array<int, kJobs>> counts(agenda.gates);
  for (const Work& work : agenda.work) {
    const int job = static_cast<int>(work.job);
    counts[work.gate.index][job] += raises[job] + (work.job == first_job ? 0 : 1);
  }
  for (Work& work : agenda.work) {
    const auto& count = counts[work.gate.index];
    work.gate.opens = std::accumulate(count.begin(), count.begin() + static_cast<int>(work.job), 0);
    work.gate.total = std::accumulate(count.begin(), count.end(), 0);
  }
}

}  // namespace

Agenda make_agenda(const fmha_problem& problem, const Design& design, int workers) {
  const std::vector<Work> sequences = list_sequences(problem, design);
  std::vector<Work> tiles;
  std::vector<Task> tasks;
  for (const Pass& pass : design.passes) {
    const size_t first = tiles.size();
    list_tiles(problem, design, pass, sequences, tiles);
    std::vector<Task> own;
    for (size_t i = first; i < tiles.size(); ++i) {
      own.push_back({static_cast<int>(i), 0, tiles[i].steps, &costs_of(tiles[i], pass)});
    }
    sort_tail(own, workers);
    tasks.insert(tasks.end(), own.begin(), own.end());
  }

  Agenda agenda;
  agenda.cycles = balance(tasks, workers, design.cuts);
  for (const Task& task : tasks) {
    agenda.work.push_back(part_of(tiles[task.tile], task, design.swept_heads));
  }
  agenda.partials = number_parts(agenda.work);
  if (design.strip_keys > 0) add_strips(problem, design, agenda);
  if (design.record_rows == 0) return agenda;

  const auto heads = static_cast<int>(problem.h);
  for (const Work& sequence : sequences) agenda.records += sequence.records * heads;
  agenda.gates = static_cast<int>(sequences.size()) * (heads / design.swept_heads);
  if (design.chores) {
    agenda.work =
        place_chores(agenda.work, tasks, list_chores(problem, design, sequences), agenda.gates);
  }
  set_gates(agenda, design);
  return agenda;
}

}  // namespace fmha::kernels::hopper
