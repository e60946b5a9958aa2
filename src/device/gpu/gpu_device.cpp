#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "device/device.hpp"
#include "device/gpu/chores.hpp"

namespace fmha::gpu {
namespace {

template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const { static_cast<void>(Destroy(handle)); }
};

template <class Pointer, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<Destroy>>;

using Event = Owned<FMHA_GPU(Event_t), FMHA_GPU(EventDestroy)>;
using Graph = Owned<FMHA_GPU(Graph_t), FMHA_GPU(GraphDestroy)>;
using Executable = Owned<FMHA_GPU(GraphExec_t), FMHA_GPU(GraphExecDestroy)>;

class GpuDevice final : public Device {
 public:
  GpuDevice() {
    load_chores(model_);
    // Non-blocking, so that work which strays onto the default stream is not ordered by accident.
    Stream stream = nullptr;
    check(FMHA_GPU(StreamCreateWithFlags)(&stream, FMHA_GPU(StreamNonBlocking)),
          "creating a stream");
    stream_.reset(stream);
    for (Event& mark : marks_) {
      FMHA_GPU(Event_t) event = nullptr;
      check(FMHA_GPU(EventCreate)(&event), "creating an event");
      mark.reset(event);
    }
    gate_.reset(new (allocate_mapped(sizeof(Gate))) Gate{});
    sum_.reset(allocate(sizeof(std::uint64_t)).data());
  }

  const DeviceFacts& facts() const override { return facts_; }

  std::uint64_t free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(FMHA_GPU(MemGetInfo)(&free, &total), "reading the GPU's free memory");
    return free;
  }

  bool usable() const override { return FMHA_GPU(DeviceSynchronize)() == kSuccess; }

  Region allocate(std::size_t bytes) override {
    void* memory = nullptr;
    const Status status = FMHA_GPU(Malloc)(&memory, bytes);
    if (status == FMHA_GPU(ErrorMemoryAllocation)) {
      forget_error();
      throw OutOfMemory(
          fmt::format("the GPU refused {} bytes, with {} bytes free", bytes, free_bytes()));
    }
    check(status, "allocating GPU memory");
    return {static_cast<std::byte*>(memory), bytes};
  }

  void deallocate(Region region) noexcept override {
    static_cast<void>(FMHA_GPU(Free)(region.data()));
  }

  void upload(Region to, const std::byte* from) override {
    copy(to.data(), from, to.size(), FMHA_GPU(MemcpyHostToDevice));
  }

  void download(std::byte* to, Region from) override {
    copy(to, from.data(), from.size(), FMHA_GPU(MemcpyDeviceToHost));
  }

  std::uint64_t fingerprint(Region region) override {
    std::uint64_t sum = 0;
    fill({sum_.get(), sizeof sum}, std::byte{0});
    add_fingerprint(region, reinterpret_cast<std::uint64_t*>(sum_.get()), stream_.get());
    copy(&sum, sum_.get(), sizeof sum, FMHA_GPU(MemcpyDeviceToHost));
    return sum;
  }

  void fill(Region region, std::byte value) override { gpu::fill(region, value, stream_.get()); }
  void flip_signs(Region region) override { gpu::flip_signs(region, stream_.get()); }

  bool asynchronous() const override { return true; }
  void* stream() override { return stream_.get(); }
  void wait() override { check(FMHA_GPU(StreamSynchronize)(stream_.get()), "running on the GPU"); }
  void wait_for_all_streams() override {
    check(FMHA_GPU(DeviceSynchronize)(), "running on the GPU");
  }

  void evict_cache() override {
    if (!scratch_) scratch_.reset(allocate(eviction_bytes()).data());
    fill({scratch_.get(), eviction_bytes()}, std::byte{0});
  }

  std::uint64_t eviction_bytes() const override {
    // gfx942 has a cache of 256 MiB behind its L2, which HIP does not report.
    const std::uint64_t least_mib = facts_.arch == "gfx942" ? 512 : 128;
    return std::max(least_mib << 20, 2 * facts_.l2_bytes);
  }

  void hold(double timeout_ms) override {
    wait();  // an earlier hold must have seen its release before the gate shuts again
    gate_->open = 0;
    gate_->timed_out = 0;
    wait_at(gate_.get(), static_cast<std::uint64_t>(timeout_ms * model_.timer_khz), stream_.get());
  }

  void release() noexcept override { gate_->open = 1; }
  bool hold_timed_out() const override { return gate_->timed_out != 0; }

  void stamp(int mark) override {
    check(FMHA_GPU(EventRecord)(marks_.at(mark).get(), stream_.get()), "recording an event");
  }

  double elapsed_ms(int from_mark, int to_mark) const override {
    float ms = 0;
    check(FMHA_GPU(EventElapsedTime)(&ms, marks_.at(from_mark).get(), marks_.at(to_mark).get()),
          "reading an event");
    return ms;
  }

  std::function<void()> capture(const std::function<void()>& enqueue) override {
    FMHA_GPU(GraphExec_t) executable = nullptr;
    // Kept as long as the executable, which HIP does not promise to make independent of it.
    const std::shared_ptr recorded = record(enqueue);
    check(FMHA_GPU(GraphInstantiateWithFlags)(&executable, recorded.get(), 0),
          "instantiating a graph");
    return [graph = std::shared_ptr(Executable(executable)), recorded, this] {
      check(FMHA_GPU(GraphLaunch)(graph.get(), stream_.get()), "launching a graph");
    };
  }

 private:
  void copy(void* to, const void* from, std::size_t bytes, FMHA_GPU(MemcpyKind) kind) {
    if (bytes > 0) {
      check(FMHA_GPU(MemcpyAsync)(to, from, bytes, kind, stream_.get()),
            "copying to or from the GPU");
    }
    wait();
  }

  Graph record(const std::function<void()>& enqueue) {
    check(FMHA_GPU(StreamBeginCapture)(stream_.get(), FMHA_GPU(StreamCaptureModeThreadLocal)),
          "starting to capture a graph");
    std::exception_ptr failure;  // the stream must leave capture mode whatever happens
    try {
      enqueue();
    } catch (...) {
      failure = std::current_exception();
    }
    FMHA_GPU(Graph_t) recorded = nullptr;
    const Status status = FMHA_GPU(StreamEndCapture)(stream_.get(), &recorded);
    Graph graph(recorded);
    check(status, "capturing the call as a graph (-timer=gpu needs no graph)");
    if (failure) std::rethrow_exception(failure);
    return graph;
  }

  Model model_ = current_model();
  DeviceFacts facts_ = gpu_facts();
  Owned<Stream, FMHA_GPU(StreamDestroy)> stream_;
  std::array<Event, kMarks> marks_;
  Owned<Gate*, free_mapped> gate_;
  Owned<std::byte*, FMHA_GPU(Free)> sum_, scratch_;
};

}  // namespace
}  // namespace fmha::gpu

std::unique_ptr<fmha::Device> fmha::open_gpu() { return std::make_unique<gpu::GpuDevice>(); }
