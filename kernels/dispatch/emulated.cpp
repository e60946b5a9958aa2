// emu32 and emu64.
#include "dispatch/backend.hpp"
#include "emulator/block.hpp"

namespace fmha::kernels {
namespace {

class EmulatedMachine final : public Machine {
 public:
  explicit EmulatedMachine(int lanes) : lanes_(lanes) {}

  // The count of SMs only shapes the order of tiles.
  Gpu current_gpu() const override { return {this, "emu" + std::to_string(lanes_), 8, lanes_}; }

  CommonKernels common() const override { return lanes_ == 32 ? emu32_common() : emu64_common(); }

  void load(const Kernel& /*kernel*/) const override {}
  int registers(const Kernel& /*kernel*/) const override { return 0; }

 private:
  void launch_blocks(const Kernel& kernel, int blocks, const void* params, void* /*stream*/,
                     Start /*start*/) const override {
    emulator::run({reinterpret_cast<void (*)(const void*)>(const_cast<void*>(kernel.function)),
                   params, blocks, kernel.threads, lanes_, kernel.shared_bytes});
  }

  int lanes_;
};

template <int Lanes>
const Machine& emulated_machine() {
  static const EmulatedMachine kMachine(Lanes);
  return kMachine;
}

constexpr fmha_backend kEmu32 =
    make_backend<emulated_machine<32>, emu32_instances>("emu32", FMHA_HOST_MEMORY);
constexpr fmha_backend kEmu64 =
    make_backend<emulated_machine<64>, emu64_instances>("emu64", FMHA_HOST_MEMORY);

}  // namespace
}  // namespace fmha::kernels

const fmha_backend* fmha_emu32_backend() { return &fmha::kernels::kEmu32; }
const fmha_backend* fmha_emu64_backend() { return &fmha::kernels::kEmu64; }
