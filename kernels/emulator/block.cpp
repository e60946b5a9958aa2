#include "emulator/block.hpp"

#include <atomic>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "emulator/fiber.hpp"

namespace fmha::kernels::emulator {
namespace {

constexpr int kMostCopyBytes = 16;
constexpr int kPoison = 0xff;  // NaN in every floating type
constexpr int kMostLanes = 64;

enum class Wait { kWarp, kBlock, kEnd };

struct Copy {
  void* target;
  const void* source;  // null for zeros
  int bytes;
  int age = 0;  // the groups closed since, its own included
};

void run_lane();

struct Lane {
  Fiber fiber{run_lane};
  Wait wait = Wait::kEnd;
  Instruction instruction = nullptr;
  std::vector<Copy> copies;
};

// What one thread of the host needs to run blocks.
struct Processor {
  const Launch* launch = nullptr;
  const std::atomic<bool>* failed = nullptr;  // any block of the launch
  int block = 0;
  int thread = 0;
  Lane* lane = nullptr;  // null while the scheduler or an instruction runs
  const char* fault = nullptr;
  std::vector<unsigned char> shared;
  void* operands[kMostLanes] = {};
  Context scheduler;
  std::deque<Lane> lanes;

  void run_block() {
    while (std::ssize(lanes) < launch->threads) lanes.emplace_back();
    shared.assign(launch->shared_bytes, kPoison);
    const int warps = launch->threads / launch->lanes;
    // Even blocks lead with their first warp, and odd ones with their last.
    for (int ended = 0; ended < warps;) {
      if (ended > 0) fail("some warps ended while others wait at a barrier");
      for (int i = 0; i < warps; ++i) {
        if (run_warp(block % 2 == 0 ? i : warps - 1 - i) == Wait::kEnd) ++ended;
      }
    }
  }

  // To the block's next barrier, or to the end.
  Wait run_warp(int warp) {
    const int first = warp * launch->lanes;
    const Lane& leader = lanes[first];
    while (true) {
      for (thread = first; thread < first + launch->lanes; ++thread) {
        lane = &lanes[thread];
        lane->instruction = nullptr;
        scheduler.switch_to(lane->fiber);
        if (fault != nullptr) fail(fault);
        if (lane->wait != leader.wait || lane->instruction != leader.instruction) {
          fail("the lanes of a warp wait at different instructions");
        }
      }
      lane = nullptr;
      if (leader.wait != Wait::kWarp) return leader.wait;
      leader.instruction(operands, launch->lanes);
    }
  }

  void stop_lane(Wait reason) {
    lane->wait = reason;
    lane->fiber.switch_to(scheduler);
  }

  // The lanes stand anywhere in the kernel, so they are thrown away.
  [[noreturn]] void fail(const char* what) {
    fault = nullptr;
    lanes.clear();
    throw std::runtime_error("the emulated kernel failed in block " + std::to_string(block) + ": " +
                             what);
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
  std::atomic<int> next = 0;
  std::atomic<bool> failed = false;
  std::string message;
#pragma omp parallel if (launch.blocks > 1)
  try {
    thread_local Processor processor;
    current = &processor;
    processor.launch = &launch;
    processor.failed = &failed;
    while ((processor.block = next++) < launch.blocks && !failed) processor.run_block();
  } catch (const std::exception& error) {
    if (!failed.exchange(true)) message = error.what();
  }
  if (failed) throw std::runtime_error(message);
}

unsigned thread_index() { return current->thread; }
int block_index() { return current->block; }
void sync_block() { current->stop_lane(Wait::kBlock); }

void with_warp(Instruction instruction, void* operands) {
  current->lane->instruction = instruction;
  current->operands[current->thread & (current->launch->lanes - 1)] = operands;
  current->stop_lane(Wait::kWarp);
}

void* shared_memory(uint32_t address, size_t bytes) {
  if (address + bytes > current->shared.size()) fault("an access lies outside shared memory");
  if ((address & (bytes - 1)) != 0) fault("an access to shared memory is misaligned");
  return &current->shared[address];
}

void copy_async(uint32_t target, const void* source, bool valid, int bytes) {
  if (valid && reinterpret_cast<uintptr_t>(source) % bytes != 0)
    fault("a copy's source is misaligned");
  void* place = shared_memory(target, bytes);
  std::memset(place, kPoison, bytes);
  current->lane->copies.push_back({place, valid ? source : nullptr, bytes});
}

void wait_for_copies() {
  commit_copies();
  wait_for_groups(0);
}

void commit_copies() {
  for (Copy& copy : current->lane->copies) ++copy.age;
}

void wait_for_groups(int pending) {
  static constexpr char kZeros[kMostCopyBytes] = {};
  std::vector<Copy>& copies = current->lane->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->age > pending; ++copy) {
    std::memcpy(copy->target, copy->source != nullptr ? copy->source : kZeros, copy->bytes);
  }
  copies.erase(copies.begin(), copy);
}

void await(const int* counter, int value) {
  for (int seen = 0; (seen = __atomic_load_n(counter, __ATOMIC_ACQUIRE)) != value;) {
    if (seen > value) fault("a counter has passed the value that a block waits for");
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
