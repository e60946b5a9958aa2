// Runs a kernel on the host. Each lane is a fiber that runs until it must wait for others, and a
// warp runs alone from one of its waits to the next. So a lane or warp is always as far ahead as
// its barriers allow, and a missing one shows.
//
// A fault, such as an access outside shared memory or a barrier that not all reach, ends the launch
// with std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fmha::kernels::emulator {

struct Launch {
  void (*function)(const void* params);
  const void* params;
  int blocks;
  int threads;
  int lanes;  // of a warp
  int shared_bytes;
  int cluster = 1;  // blocks that run together
};

// Blocks start in order, on all cores. Shared memory starts as NaN.
void run(const Launch& launch);

// The rest is for a running kernel.

unsigned thread_index();
int block_index();
int cluster_size();
unsigned block_count();
unsigned block_threads();
void sync_block();

// Waits for the whole warp, and then calls `instruction` once with every lane's operands.
using Instruction = void (*)(void* const* operands, int lanes);
void with_warp(Instruction instruction, void* operands);

// `bytes` is a power of two, and the address a multiple of it.
void* shared_memory(uint32_t address, size_t bytes);
uint32_t shared_address(const void* pointer);

// The target holds NaN until the lane waits.
void copy_async(uint32_t target, const void* source, bool valid, int bytes = 16);
void copy_part_async(uint32_t target, const void* source, int read, int bytes);  // zeros follow
void wait_for_copies();
void commit_copies();
void wait_for_groups(int pending);

// Waits for another block.
void await(const int* counter, int least, int most);

[[noreturn]] void fault(const char* what);

}  // namespace fmha::kernels::emulator
