#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "device/cuda/check.hpp"
#include "device/cuda/chores.hpp"
#include "device/device.hpp"

namespace fmha::cuda {
namespace {

template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const { Destroy(handle); }
};

template <class Pointer, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<Destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

class CudaDevice final : public Device {
 public:
  CudaDevice() {
    load_chores();
    // Non-blocking, so that work which strays onto the default stream is not ordered by accident.
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    stream_.reset(stream);
    for (Event& mark : marks_) {
      cudaEvent_t event = nullptr;
      check(cudaEventCreate(&event), "creating an event");
      mark.reset(event);
    }
    // With unified addressing, the device reaches mapped memory by the host's pointer.
    void* gate = nullptr;
    check(cudaHostAlloc(&gate, sizeof(Gate), cudaHostAllocMapped), "mapping host memory");
    gate_.reset(new (gate) Gate{});
    sum_.reset(allocate(sizeof(std::uint64_t)).data());
  }

  const DeviceFacts& facts() const override { return facts_; }

  std::uint64_t free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "reading the GPU's free memory");
    return free;
  }

  bool usable() const override { return cudaDeviceSynchronize() == cudaSuccess; }

  Region allocate(std::size_t bytes) override {
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw OutOfMemory(
          fmt::format("the GPU refused {} bytes, with {} bytes free", bytes, free_bytes()));
    }
    check(status, "allocating GPU memory");
    return {static_cast<std::byte*>(memory), bytes};
  }

  void deallocate(Region region) noexcept override { cudaFree(region.data()); }

  void upload(Region to, const std::byte* from) override {
    copy(to.data(), from, to.size(), cudaMemcpyHostToDevice);
  }

  void download(std::byte* to, Region from) override {
    copy(to, from.data(), from.size(), cudaMemcpyDeviceToHost);
  }

  std::uint64_t fingerprint(Region region) override {
    std::uint64_t sum = 0;
    fill({sum_.get(), sizeof sum}, std::byte{0});
    add_fingerprint(region, reinterpret_cast<std::uint64_t*>(sum_.get()), stream_.get());
    copy(&sum, sum_.get(), sizeof sum, cudaMemcpyDeviceToHost);
    return sum;
  }

  void fill(Region region, std::byte value) override { cuda::fill(region, value, stream_.get()); }
  void flip_signs(Region region) override { cuda::flip_signs(region, stream_.get()); }

  bool asynchronous() const override { return true; }
  void* stream() override { return stream_.get(); }
  void wait() override { check(cudaStreamSynchronize(stream_.get()), "running on the GPU"); }
  void wait_for_all_streams() override { check(cudaDeviceSynchronize(), "running on the GPU"); }

  void evict_cache() override {
    if (!scratch_) scratch_.reset(allocate(eviction_bytes()).data());
    fill({scratch_.get(), eviction_bytes()}, std::byte{0});
  }

  std::uint64_t eviction_bytes() const override {
    return std::max(std::uint64_t{128} << 20, 2 * facts_.l2_bytes);
  }

  void hold(double timeout_ms) override {
    wait();  // an earlier hold must have seen its release before the gate shuts again
    gate_->open = 0;
    gate_->timed_out = 0;
    wait_at(gate_.get(), timeout_ms, stream_.get());
  }

  void release() noexcept override { gate_->open = 1; }
  bool hold_timed_out() const override { return gate_->timed_out != 0; }

  void stamp(int mark) override {
    check(cudaEventRecord(marks_.at(mark).get(), stream_.get()), "recording an event");
  }

  double elapsed_ms(int from_mark, int to_mark) const override {
    float ms = 0;
    check(cudaEventElapsedTime(&ms, marks_.at(from_mark).get(), marks_.at(to_mark).get()),
          "reading an event");
    return ms;
  }

  std::function<void()> capture(const std::function<void()>& enqueue) override {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiateWithFlags(&executable, record(enqueue).get(), 0),
          "instantiating a graph");
    return [graph = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy), this] {
      check(cudaGraphLaunch(graph.get(), stream_.get()), "launching a graph");
    };
  }

 private:
  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
    if (bytes > 0) {
      check(cudaMemcpyAsync(to, from, bytes, kind, stream_.get()), "copying to or from the GPU");
    }
    wait();
  }

  Graph record(const std::function<void()>& enqueue) {
    check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal),
          "starting to capture a graph");
    std::exception_ptr failure;  // the stream must leave capture mode whatever happens
    try {
      enqueue();
    } catch (...) {
      failure = std::current_exception();
    }
    cudaGraph_t recorded = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream_.get(), &recorded);
    Graph graph(recorded);
    check(status, "capturing the call as a graph (-timer=gpu needs no graph)");
    if (failure) std::rethrow_exception(failure);
    return graph;
  }

  DeviceFacts facts_ = gpu_facts();
  Stream stream_;
  std::array<Event, kMarks> marks_;
  Owned<Gate*, cudaFreeHost> gate_;
  Owned<std::byte*, cudaFree> sum_, scratch_;
};

}  // namespace
}  // namespace fmha::cuda

std::unique_ptr<fmha::Device> fmha::open_gpu() { return std::make_unique<cuda::CudaDevice>(); }
