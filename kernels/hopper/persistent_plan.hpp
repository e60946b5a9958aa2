// What the forward and backward plans share.
#pragma once

#include "dispatch/family.hpp"
#include "hopper/params.hpp"
#include "hopper/tensor_map.hpp"
#include "runtime/geometry.hpp"

namespace fmha::kernels::hopper {

inline constexpr const char* kDesign = "wgmma, TMA";
inline constexpr int kTier = 0;

class PersistentPlan : public Plan {
 public:
  std::string report() const final { return maps.report(); }

 protected:
  PersistentPlan(const Instance& instance, const fmha_problem& problem);

  // Also sets `blocks`.
  Schedule make_schedule(const Tiling& tiling, int sharing_heads);

  const Instance& instance;
  const Shapes shapes;
  MapCache maps;
  int blocks = 0;

 private:
  std::shared_ptr<void> claimed_;
};

}  // namespace fmha::kernels::hopper
