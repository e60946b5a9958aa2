// PTX ISA, "bar": bar.sync, bar.red and bar.arrive count whole warps.
#include <bit>
#include <utility>

#include "emulator/nvidia/instructions.hpp"
#include "emulator/nvidia/names.hpp"
#include "emulator/unit.hpp"
#include "emulator/warp.hpp"

namespace fmha::kernels::emulator {
namespace {

struct NamedBarriers final : Unit {
  static constexpr unsigned kCount = 16;

  struct {
    uint32_t warps = 0;  // a bit for each that has arrived
    int threads = 0;     // that those expect
    int phase = 0;
    bool holds = true;  // the condition, in those
    bool held = true;   // and in the last phase
  } all[kCount];
};

struct Arrival {
  int id;
  int threads;
  bool holds;
  int phase = 0;  // that it counts towards
};

std::string name_barrier(int id) { return "named barrier " + std::to_string(id); }

void count_warp(Warp<Arrival> warp) {
  const Arrival given = warp[0];
  if (static_cast<unsigned>(given.id) >= NamedBarriers::kCount)
    fault("there is no " + name_barrier(given.id));
  auto& barrier = unit<NamedBarriers>().all[given.id];
  const uint32_t own = 1U << own_warp();
  if ((barrier.warps & own) != 0)
    fault(name_own_warp() + " arrives twice in one phase of " + name_barrier(given.id));
  if (barrier.warps != 0 && barrier.threads != given.threads)
    fault("warps expect different counts of threads at " + name_barrier(given.id));
  for (int lane = 0; lane < warp.lanes; ++lane) {
    warp[lane].phase = barrier.phase;
    barrier.holds &= warp[lane].holds;
  }
  barrier.threads = given.threads;
  barrier.warps |= own;
  announce(Meeting::kArrives, numbered_barrier(given.id));
  if (std::popcount(barrier.warps) * kWarpLanes != given.threads) return;
  barrier.warps = 0;
  barrier.held = std::exchange(barrier.holds, true);
  ++barrier.phase;
  announce(Meeting::kOpens, numbered_barrier(given.id));
}

}  // namespace

bool arrive_at_named_barrier(int id, int threads, bool waits, bool condition) {
  Arrival own{id, threads, condition};
  together<count_warp>(own);
  if (!waits) return condition;
  const auto& barrier = unit<NamedBarriers>().all[id];
  wait_until([&] { return barrier.phase != own.phase; }, [&] { return name_barrier(id); });
  announce(Meeting::kPasses, numbered_barrier(id));
  return barrier.held;
}

}  // namespace fmha::kernels::emulator
