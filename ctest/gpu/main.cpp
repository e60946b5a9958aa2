#include <gtest/gtest.h>

#include <cstdio>

#include "device/facts.hpp"
#include "support.hpp"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  testing::InitGoogleTest(&argc, argv);
  if (fmha::gpu_count() > 0 || GTEST_FLAG_GET(list_tests)) return RUN_ALL_TESTS();
  if (fmha::testing::gpu_required()) {
    std::puts("FAILED: FMHA_REQUIRE_GPU=1, but there is no GPU that this build can use");
    return 1;
  }
  std::puts("SKIPPED: all GPU tests, as there is no GPU that this build can use");
  return kSkipped;
}
