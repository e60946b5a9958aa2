#include <gtest/gtest.h>

#include <cstdio>

#include "cudnn_test.hpp"
#include "device/facts.hpp"
#include "restart.hpp"
#include "support.hpp"

namespace fmha::testing {
namespace {

int run_without_gpu() {
  constexpr int kSkipped = 77;
  if (gpu_required() || restart_count() > 0) {
    std::puts("FAILED: there is no GPU that this build can use");
    return 1;
  }
  std::puts("SKIPPED: all GPU tests, as there is no GPU that this build can use");
  return kSkipped;
}

int run_tests() {
  register_cudnn_tests();
  if (GTEST_FLAG_GET(list_tests)) return RUN_ALL_TESTS();
  if (gpu_count() == 0) return run_without_gpu();
  restart_after_faults();
  const int status = RUN_ALL_TESTS();
  if (restart_count() == 0) return status;
  std::printf("FAILED: %d earlier tests crashed or lost the GPU; see above\n", restart_count());
  return 1;
}

}  // namespace
}  // namespace fmha::testing

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return fmha::testing::run_tests();
}
