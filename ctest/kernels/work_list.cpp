#define FMHA_EMULATED_LANES 32
#include "work_list.hpp"

#include "hopper/work_source.cuh"

namespace fmha::kernels::hopper {
namespace {

class Emulated final : public Machine {
  Gpu current_gpu() const override { return {this, "emu32", 1}; }
  CommonKernels common() const override { return emu32_common(); }
  void load(const Kernel& /*kernel*/) const override {}
  int registers(const Kernel& /*kernel*/) const override { return 0; }

  void launch_blocks(const Kernel& kernel, int blocks, const void* params, void* /*stream*/,
                     Start /*start*/) const override {
    emulator::run({reinterpret_cast<void (*)(const void*)>(const_cast<void*>(kernel.function)),
                   params, blocks, kernel.threads, kLanes, kernel.shared_bytes});
  }
};

template <Design Kind>
struct Walk {
  Launched* launched;
  WorkSource<Kind>* source;

  static void run(const void* params) {
    const auto& [launched, source] = *static_cast<const Walk*>(params);
    const WorkList& list = launched->list;
    source->start(list, 1);
    for (int ticket = 0; ticket < source->tickets(); ++ticket) {
      source->open(list, ticket);
      sync_warp();
      while (source->has_work()) {
        Work work{};
        if (source->describe_next(list, work)) {
          source->link(list, work);
          if (lane_index() == 0) launched->work.push_back({work, source->gate, source->reuse});
        }
        sync_warp();
      }
      sync_warp();
    }
  }

  static void through(Launched& launched) {
    WorkSource<Kind> source{};
    const Walk walk{&launched, &source};
    emulator::run({run, &walk, 1, kLanes, kLanes, 0});
  }
};

}  // namespace

const Machine& emulated_gpu() {
  static const Emulated kMachine;
  return kMachine;
}

Launched launch_of(const Tilings& tilings, const fmha_problem& problem, Buffers buffers,
                   int workers, int64_t least_sum_bytes) {
  Workspace workspace;
  const WorkPlan plan(tilings, problem, {&emulated_gpu(), "emu32", workers}, kBackwardWarps, 0,
                      workspace, least_sum_bytes);
  Launched launched{{}, {}, plan.records(), std::vector(workspace.bytes(), std::byte{0x5a})};
  buffers.workspace = launched.workspace.data();
  launched.list = plan.list(buffers, nullptr);
  constexpr void (*kWalks[])(Launched&) = {
      Walk<Design::kForward>::through, Walk<Design::kFp8Forward>::through,
      Walk<Design::kPaged>::through, Walk<Design::kOnePass>::through,
      Walk<Design::kTwoPass>::through};
  kWalks[static_cast<int>(tilings.design)](launched);
  return launched;
}

}  // namespace fmha::kernels::hopper
