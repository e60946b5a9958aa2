// The project's kernels behind the C interface.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "dispatch/choice.hpp"

struct fmha_plan {  // NOLINT(readability-identifier-naming): the C interface names it
  std::unique_ptr<fmha::kernels::Plan> plan;
};

namespace fmha::kernels {
namespace {

// A caller's struct may be older and smaller than ours; what it lacks reads as zero.
template <class Struct>
Struct read_sized(const Struct* given) {
  Struct own{};
  if (given != nullptr) std::memcpy(&own, given, std::min(given->struct_size, sizeof own));
  return own;
}

template <class Struct>
void write_sized(Struct* given, Struct own) {
  own.struct_size = given->struct_size;
  std::memcpy(given, &own, std::min(given->struct_size, sizeof own));
}

template <class Action>
fmha_status guarded(fmha_message* message, fmha_status on_error, Action action) {
  try {
    action();
    return FMHA_OK;
  } catch (const std::exception& error) {
    std::snprintf(message->text, sizeof message->text, "%s", error.what());
    return dynamic_cast<const Unsupported*>(&error) != nullptr ? FMHA_UNSUPPORTED : on_error;
  }
}

fmha_status probe(fmha_message* message) {
  message->text[0] = '\0';
  return guarded(message, FMHA_UNAVAILABLE, [] { current_gpu(0); });
}

int kernel_info(size_t index, fmha_kernel_info* info) {
  if (index >= all_instances().size()) return 0;
  const Instance& instance = *all_instances()[index];
  write_sized(info, {.struct_size = 0,
                     .name = instance.name,
                     .architecture = instance.family->architecture,
                     .features = instance.family->features,
                     .direction = instance.family->direction,
                     .input_type = instance.type,
                     .d = instance.head_dim,
                     .d_v = instance.head_dim,
                     .tile_rows = instance.rows,
                     .tile_keys = instance.keys});
  return 1;
}

void check_shape(const fmha_problem& p) {
  if (p.b < 0 || p.h < 1 || p.h_k < 1 || p.h % p.h_k != 0 || p.s < 0 || p.s_k < 0) {
    throw Unsupported("sizes must not be negative, and h_k must divide h");
  }
}

fmha_status prepare(const fmha_problem* given_problem, const fmha_options* given_options,
                    fmha_plan** plan, fmha_plan_info* info, fmha_message* message) {
  if (const fmha_status status = probe(message); status != FMHA_OK) return status;
  return guarded(message, FMHA_ERROR, [&] {
    const fmha_problem problem = read_sized(given_problem);
    const fmha_options options = read_sized(given_options);
    check_shape(problem);
    const Gpu gpu = current_gpu(options.sm_count);
    const Instance& instance = choose(all_instances(), problem, options.kernel, gpu);
    std::unique_ptr<Plan> made = instance.family->plan(instance, problem, gpu);
    write_sized(info, {.struct_size = 0,
                       .kernel = instance.name,
                       .workspace_bytes = made->workspace_bytes(),
                       .shared_memory_bytes = instance.main.shared_bytes,
                       .registers = instance.main.registers()});
    *plan = new fmha_plan{std::move(made)};
  });
}

fmha_status run(fmha_plan* plan, const fmha_buffers* buffers, void* stream, fmha_message* message) {
  return guarded(message, FMHA_ERROR,
                 [&] { plan->plan->run(read_sized(buffers), static_cast<cudaStream_t>(stream)); });
}

void release(fmha_plan* plan) { delete plan; }

}  // namespace
}  // namespace fmha::kernels

const fmha_backend* fmha_native_backend() {
  static constexpr fmha_backend kBackend = {.struct_size = sizeof(fmha_backend),
                                            .problem_size = sizeof(fmha_problem),
                                            .interface_version = FMHA_INTERFACE_VERSION,
                                            .memory = FMHA_DEVICE_MEMORY,
                                            .name = "native",
                                            .probe = fmha::kernels::probe,
                                            .kernel_info = fmha::kernels::kernel_info,
                                            .prepare = fmha::kernels::prepare,
                                            .run = fmha::kernels::run,
                                            .release = fmha::kernels::release};
  return &kBackend;
}
