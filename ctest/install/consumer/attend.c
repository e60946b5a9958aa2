/* One forward call through the installed header. With Q = 0 all keys weigh the same, so with rows
 * of V that are 1 and 3 in turn, every element of O is 2. */
#include <fmha/backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kRows = 64, kColumns = 64, kElements = kRows * kColumns };
enum { kOne = 0x3C00, kTwo = 0x4000, kThree = 0x4200 }; /* in fp16 */

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#define BACKEND fmha_native_backend
static void* allocate(size_t bytes) {
  void* memory = NULL;
  cudaMalloc(&memory, bytes);
  return memory;
}
static void copy(void* to, const void* from, size_t bytes) {
  cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
}
#else
#define BACKEND fmha_emu32_backend
static void* allocate(size_t bytes) { return aligned_alloc(256, (bytes / 256 + 1) * 256); }
static void copy(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }
#endif

static uint16_t values[kElements];
static fmha_message message;

static void* tensor(uint16_t even_rows, uint16_t odd_rows) {
  void* memory = allocate(sizeof values);
  for (int i = 0; i < kElements; ++i) values[i] = i / kColumns % 2 == 0 ? even_rows : odd_rows;
  copy(memory, values, sizeof values);
  return memory;
}

static void require(fmha_status status) {
  if (status == FMHA_OK) return;
  fprintf(stderr, "%s\n", message.text);
  exit(status == FMHA_UNAVAILABLE ? 77 : 1);
}

int main(void) {
  const fmha_backend* backend = BACKEND();
  if (strcmp(fmha_native_backend()->name, "native") != 0) return 1;
  if (backend->probe != NULL) require(backend->probe(&message));

  fmha_problem problem = fmha_default_problem();
  problem.input_type = problem.output_type = FMHA_FP16;
  problem.b = problem.h = problem.h_k = 1;
  problem.s = problem.s_k = kRows;
  problem.d = problem.d_v = kColumns;
  problem.scale = 0.125;
  problem.q = problem.k = problem.v = problem.o = (fmha_strides){kElements, kElements, kColumns, 1};

  const fmha_options options = {.struct_size = sizeof options};
  fmha_plan_info info = {.struct_size = sizeof info};
  fmha_plan* plan = NULL;
  require(backend->prepare(&problem, &options, &plan, &info, &message));

  fmha_buffers buffers = {.struct_size = sizeof buffers};
  buffers.q = tensor(0, 0);
  buffers.k = tensor(kThree, kOne);
  buffers.v = tensor(kOne, kThree);
  buffers.o = tensor(0, 0);
  buffers.workspace = allocate(info.workspace_bytes);
  require(backend->run(plan, &buffers, NULL, &message));
  copy(values, buffers.o, sizeof values);

  int wrong = 0;
  for (int i = 0; i < kElements; ++i) wrong += values[i] != kTwo;
  printf("%s: %d of %d elements are wrong\n", info.kernel, wrong, kElements);
  backend->release(plan);
  return wrong != 0;
}
