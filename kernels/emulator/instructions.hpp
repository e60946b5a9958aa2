// GPU instructions for lanes of the emulator. target/nvidia.cuh and target/amd.cuh have the real
// ones.
#pragma once

#include "base/element.hpp"

namespace fmha::kernels::emulator {

uint32_t narrow(Element type, float value);
float widen(Element type, uint32_t bits);
uint32_t scale_fp16(uint32_t pair, float factor);

void sync_warp();
uint32_t shuffle(uint32_t value, int lane);
float shuffle_xor(float value, int lanes);
bool all_lanes(bool condition);
int uniform(int value);  // a fault unless all lanes give the same

void atomic_add(float* target, float value);
int take_ticket(int* counter);
void count_up(int* counter);

void ldmatrix(bool transposed, uint32_t* pairs, uint32_t address);
void mma(Element type, float* d, const uint32_t* a, const uint32_t* b);

// With factors of two words it is the MI200's, which takes every subnormal for zero.
void mfma(Element type, int size, int words, float* d, const uint32_t* a, const uint32_t* b);
void mfma_fp32(int size, float* d, const float* a, const float* b);

Vector<uint32_t, 2> read_transposed(uint32_t address);
void load_to_lds(uint32_t first, const void* source, bool valid);

}  // namespace fmha::kernels::emulator
