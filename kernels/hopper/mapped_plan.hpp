// What the forward and backward plans share.
#pragma once

#include "dispatch/instance.hpp"
#include "hopper/params.hpp"
#include "hopper/tensor_map.hpp"
#include "runtime/geometry.hpp"

namespace fmha::kernels::hopper {

inline constexpr const char* kArchitecture = "sm_90a";
inline constexpr int kComputeCapability = 90;
inline constexpr const char* kFeatures = "causal, window, GQA, LSE";

// Throws Unsupported where a problem is past what the kernels' 32-bit tile arithmetic, their fp32
// scale or the copy engine can take.
void check_limits(const fmha_problem& problem);

// A persistent kernel's plan. It builds tensor maps only when it is given other buffers than last
// time.
class MappedPlan : public Plan {
 public:
  void run(const fmha_buffers& buffers, cudaStream_t stream) final;

 protected:
  MappedPlan(const Instance& instance, const fmha_problem& problem);

  virtual void bind(const fmha_buffers& buffers, const Shapes& shapes) = 0;
  virtual void launch(cudaStream_t stream) = 0;

  const Instance& instance() const { return instance_; }
  Schedule make_schedule(const Tiling& tiling, int sharing_heads);
  int blocks() const { return blocks_; }

 private:
  const Instance& instance_;
  Shapes shapes_;
  DeviceCounter claimed_;
  int blocks_ = 0;
  fmha_buffers bound_{};
};

}  // namespace fmha::kernels::hopper
