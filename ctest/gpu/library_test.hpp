// The promises of the C interface to a caller whose lengths change at every step.
#pragma once

#include "caller.hpp"
#include "family.hpp"

namespace fmha::testing {

class Library : public FamilyTest {
 protected:
  struct Steps {
    explicit Steps(const Capacity& capacity);

    Step mixed, sparse;
  };

  using Scenario = std::function<void(const Capacity&, Steps&, const Plan&)>;

  void SetUp() override;

  static const fmha_backend& backend() { return *GetParam().backend; }

  // For several uses, on each of the family's kernels that takes them. The bounds are `looseness`
  // times what the buffers hold.
  void each_plan(std::int64_t looseness, const Scenario& scenario);
};

}  // namespace fmha::testing
