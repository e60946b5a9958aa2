#pragma once

#include <gmock/gmock.h>

#include "backends/registry.hpp"
#include "run/run.hpp"
#include "tampered.hpp"

namespace fmha::testing {

class RunnerTest : public ::testing::Test {
 protected:
  RunnerTest() {
    options.warmup = 1;
    options.repeat = 3;
  }

  // Runs the suspect beside the honest backend, which must not suffer for it.
  Result trial() {
    const std::vector<Result> results =
        Runner({&suspect.backend, cpu_backend()}, options).run(problem);
    const bool checked = options.verify != Verify::kOff;
    EXPECT_EQ(results.at(1).status, checked ? Status::kPass : Status::kUnverified)
        << results.at(1).message;
    return results.at(0);
  }

  void expect(Status status, const ::testing::Matcher<std::string>& message) {
    const Result result = trial();
    EXPECT_EQ(result.status, status);
    EXPECT_THAT(result.message, message);
  }

  void after_each_launch(const std::function<void(const Launch&)>& fault) {
    suspect.on_launch = [fault](const Launch& launch) {
      launch.run_honestly();
      fault(launch);
    };
  }

  Problem problem{.b = 2, .h = 4, .h_k = 2, .s = 45, .s_k = 70, .d = 32, .d_v = 32, .mask = {}};
  RunOptions options;
  Tampered suspect{cpu_backend()};
};

}  // namespace fmha::testing
