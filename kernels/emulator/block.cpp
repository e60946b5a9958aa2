#include "emulator/block.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "emulator/fiber.hpp"
#include "emulator/stalls.hpp"
#include "emulator/unit.hpp"

namespace fmha::kernels::emulator {
namespace {

constexpr int kMostUnits = 8;
constexpr int kLargestCluster = 8;

enum class Wait { kNothing, kCondition, kWarp, kBlock, kEnd };

void run_lane();

struct Lane {
  std::unique_ptr<Fiber> fiber = std::make_unique<Fiber>(run_lane);
  Wait wait = Wait::kEnd;
  Instruction instruction = nullptr;
  const Condition* condition = nullptr;
  std::vector<Copy> copies;

  bool can_run() const {
    return wait == Wait::kNothing || (wait == Wait::kCondition && condition->holds());
  }
};

struct UnitSlot {
  const void* kind = nullptr;
  std::unique_ptr<Unit> unit;
};

struct Block {
  int index = 0;
  bool has_ended = false;
  std::vector<unsigned char> shared;
  std::vector<Lane> lanes;
  std::vector<void*> operands;  // of each lane
  UnitSlot slots[kMostUnits];
  int unit_count = 0;

  void start(const Launch& launch, int number) {
    index = number;
    has_ended = false;
    while (std::ssize(lanes) < launch.threads) lanes.emplace_back();
    operands.resize(launch.threads);
    shared.assign(launch.shared_bytes, kPoison);
    while (unit_count > 0) slots[--unit_count] = {};
    release(0, launch.threads);
  }

  void release(int first, int count) {
    std::for_each_n(lanes.begin() + first, count, [](Lane& one) { one.wait = Wait::kNothing; });
  }

  std::span<UnitSlot> units() { return std::span(slots).first(unit_count); }
};

// What one thread of the host needs to run blocks, a cluster at a time.
struct Processor {
  const Launch* launch = nullptr;
  const std::atomic<bool>* failed = nullptr;  // any block of the launch
  Stalls* stalls = nullptr;
  Block cluster[kLargestCluster];
  Block* block = nullptr;
  Block* home = nullptr;  // the same, but for InBlock
  int thread = 0;
  int warp_end = 0;
  Lane* lane = nullptr;  // null while the scheduler or an instruction runs
  bool moved = false;    // some lane has run in this pass over the warps
  std::string fault;
  Context scheduler;

  void run_cluster(int first) {
    for (int rank = 0; rank < launch->cluster; ++rank) cluster[rank].start(*launch, first + rank);
    while (in_any_block([] { return true; })) {
      moved = false;
      in_any_block([&] {
        run_warps();
        return false;
      });
      if (!moved && !in_any_block([&] { return advance_a_unit(); })) wait_for_other_blocks();
    }
  }

  // Makes each block that has not ended the current one, until `test` holds.
  template <class Test>
  bool in_any_block(Test test) {
    return std::any_of(cluster, cluster + launch->cluster, [&](Block& one) {
      if (one.has_ended) return false;
      block = home = &one;
      return test();
    });
  }

  // Even blocks lead with their first warp, and odd ones with their last.
  void run_warps() {
    const int warps = launch->threads / launch->lanes;
    int ended = 0;
    int at_barrier = 0;
    for (int i = 0; i < warps; ++i) {
      const Wait wait = run_warp(block->index % 2 == 0 ? i : warps - 1 - i);
      ended += wait == Wait::kEnd ? 1 : 0;
      at_barrier += wait == Wait::kBlock ? 1 : 0;
    }
    if (at_barrier == warps) {
      announce(Meeting::kOpens, numbered_barrier(0));
      block->release(0, launch->threads);
    }
    if (at_barrier > 0 && ended > 0) fail("some warps ended while others wait at a barrier");
    if (ended < warps) return;
    for (const UnitSlot& slot : block->units()) slot.unit->finish();
    block->has_ended = true;
  }

  // As far as it can go alone.
  Wait run_warp(int warp) {
    const int first = warp * launch->lanes;
    const std::span<const Lane> lanes(&block->lanes[first], launch->lanes);
    const Lane& leader = lanes.front();
    warp_end = first + launch->lanes;
    while (true) {
      thread = first - 1;
      if (find_next_lane()) scheduler.switch_to(*lane->fiber);
      lane = nullptr;
      thread = first;
      if (!fault.empty()) fail(std::exchange(fault, {}));
      Wait least = Wait::kEnd;
      bool diverged = false;
      for (const Lane& own : lanes) {
        least = std::min(least, own.wait);
        diverged |= own.wait != leader.wait || own.instruction != leader.instruction;
      }
      if (least == Wait::kNothing) continue;
      if (least == Wait::kCondition) return least;
      if (diverged) fail("the lanes of a warp wait at different instructions");
      if (least != Wait::kWarp) return least;
      leader.instruction(&block->operands[first], launch->lanes);
      block->release(first, launch->lanes);
    }
  }

  // Makes the warp's next lane that can run the current one.
  bool find_next_lane() {
    while (++thread < warp_end) {
      lane = &block->lanes[thread];
      if (!lane->can_run()) continue;
      lane->instruction = nullptr;
      moved = true;
      return true;
    }
    return false;
  }

  bool advance_a_unit() const {
    return std::ranges::any_of(block->units(), [](UnitSlot& slot) { return slot.unit->advance(); });
  }

  void wait_for_other_blocks() {
    const auto can_run = [&] { return std::ranges::any_of(block->lanes, &Lane::can_run); };
    stalls->start_round();
    for (int64_t counted = -1;; std::this_thread::yield()) {
      const int64_t round = stalls->round();
      if (in_any_block(can_run)) return;
      if (*failed) fail("another block failed");
      if (std::exchange(counted, round) != round && stalls->completes(round)) fail(deadlock());
    }
  }

  // Names the first warp at each wait.
  std::string deadlock() const {
    std::map<std::string, int> waits;
    for (int i = 0; i < launch->threads; ++i) {
      const Lane& one = block->lanes[i];
      if (one.wait == Wait::kCondition) waits.emplace(one.condition->name(), i / launch->lanes);
    }
    std::string text = "deadlock";
    for (const auto& [name, warp] : waits)
      text += "; warp " + std::to_string(warp) + " waits for " + name;
    return text;
  }

  // Only the warp's last lane goes back to the scheduler, which halves the switches.
  void stop_lane(Wait reason) {
    Fiber& own = *lane->fiber;
    lane->wait = reason;
    own.switch_to(fault.empty() && find_next_lane() ? *lane->fiber : scheduler);
  }

  // The lanes stand anywhere in the kernel, so they are thrown away.
  [[noreturn]] void fail(const std::string& what) {
    for (Block& one : cluster) one.lanes.clear();
    throw std::runtime_error("the emulated kernel failed in block " + std::to_string(block->index) +
                             ": " + what);
  }
};

thread_local Processor* current = nullptr;

void run_lane() {
  while (true) {
    current->launch->function(current->launch->params);
    if (!current->lane->copies.empty()) fault("a lane ended with a copy in flight");
    current->stop_lane(Wait::kEnd);
  }
}

}  // namespace

void run(const Launch& launch) {
  if (launch.cluster > kLargestCluster || launch.blocks % launch.cluster != 0)
    throw std::runtime_error("a launch's blocks do not form clusters of its size");
  std::atomic<int> next = 0;
  std::atomic<bool> failed = false;
  Stalls stalls;
  std::string message;
#pragma omp parallel if (launch.blocks > 1)
  try {
    thread_local Processor processor;
    current = &processor;
    processor.launch = &launch;
    processor.failed = &failed;
    processor.stalls = &stalls;
    stalls.start_round(1);
    for (int first = 0; (first = next.fetch_add(launch.cluster)) < launch.blocks && !failed;)
      processor.run_cluster(first);
    stalls.start_round(-1);
  } catch (const std::exception& error) {
    if (!failed.exchange(true)) message = error.what();
  }
  if (failed) throw std::runtime_error(message);
}

unsigned thread_index() { return current->thread; }
int block_index() { return current->block->index; }
int cluster_size() { return current->launch->cluster; }
unsigned block_count() { return current->launch->blocks; }
unsigned block_threads() { return current->launch->threads; }
void yield_lane() { current->stop_lane(Wait::kNothing); }

void sync_block() {
  announce(Meeting::kArrives, numbered_barrier(0));
  current->stop_lane(Wait::kBlock);
  announce(Meeting::kPasses, numbered_barrier(0));
}

void announce(Meeting meeting, uint32_t barrier) {
  for (const auto& slot : current->block->units()) slot.unit->meet(meeting, barrier);
}

void with_warp(Instruction instruction, void* operands) {
  current->lane->instruction = instruction;
  current->block->operands[current->thread] = operands;
  current->stop_lane(Wait::kWarp);
}

void wait_until(const Condition& condition) {
  current->lane->condition = &condition;
  current->stop_lane(Wait::kCondition);
}

std::unique_ptr<Unit>& unit_slot(const void* kind) {
  for (auto& slot : current->block->units()) {
    if (slot.kind == kind) return slot.unit;
  }
  if (current->block->unit_count == kMostUnits) fault("a block has too many kinds of unit");
  auto& slot = current->block->slots[current->block->unit_count++];
  slot.kind = kind;
  return slot.unit;
}

InBlock::InBlock(int rank) : own_(static_cast<int>(current->block - current->cluster)) {
  if (rank < 0 || rank >= cluster_size()) fault("the cluster has no block of that rank");
  if (current->cluster[rank].has_ended) fault("an access to a block of the cluster that has ended");
  current->block = &current->cluster[rank];
}

InBlock::~InBlock() { current->block = &current->cluster[own_]; }

int home_rank() { return static_cast<int>(current->home - current->cluster); }

std::span<unsigned char> all_shared_memory() { return current->block->shared; }

void* shared_memory(uint32_t address, size_t bytes) {
  if (address + bytes > current->block->shared.size())
    fault("an access lies outside shared memory");
  if ((address & (bytes - 1)) != 0) fault("an access to shared memory is misaligned");
  for (const auto& slot : current->block->units()) slot.unit->observe(address, bytes);
  return &current->block->shared[address];
}

uint32_t shared_address(const void* pointer) {
  return static_cast<const unsigned char*>(pointer) - current->block->shared.data();
}

void copy_async(uint32_t target, const void* source, bool valid, int bytes) {
  copy_part_async(target, source, valid ? bytes : 0, bytes);
}

void copy_part_async(uint32_t target, const void* source, int read, int bytes) {
  if (read > 0 && reinterpret_cast<uintptr_t>(source) % bytes != 0)
    fault("a copy's source is misaligned");
  void* place = shared_memory(target, bytes);
  std::memset(place, kPoison, bytes);
  current->lane->copies.push_back({place, source, read, bytes});
}

void Copy::land() const {
  std::memset(target, 0, bytes);
  if (read > 0) std::memcpy(target, source, read);
}

std::vector<Copy> take_copies() { return std::exchange(current->lane->copies, {}); }

void wait_for_copies() {
  commit_copies();
  wait_for_groups(0);
}

void commit_copies() {
  for (Copy& copy : current->lane->copies) ++copy.age;
}

void wait_for_groups(int pending) {
  std::vector<Copy>& copies = current->lane->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->age > pending; ++copy) copy->land();
  copies.erase(copies.begin(), copy);
}

void await(const int* counter, int least, int most) {
  for (;;) {
    const int seen = __atomic_load_n(counter, __ATOMIC_ACQUIRE);
    if (seen > most) fault("a counter has passed the value that a block waits for");
    if (seen >= least) return;
    if (*current->failed) fault("another block failed");
    std::this_thread::yield();
  }
}

// An exception cannot leave a fiber, so there the scheduler throws it.
void fault(const char* what) {
  if (current->lane == nullptr) current->fail(what);
  current->fault = what;
  current->stop_lane(Wait::kEnd);
  __builtin_unreachable();
}

}  // namespace fmha::kernels::emulator
