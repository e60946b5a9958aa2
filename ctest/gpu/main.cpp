#include <gtest/gtest.h>

#include <cstdio>
#include <string_view>

#include "cudnn_test.hpp"
#include "device/facts.hpp"
#include "program_test.hpp"
#include "restart.hpp"
#include "slowed.hpp"
#include "support.hpp"

namespace fmha::testing {
namespace {

constexpr int kSkipped = 77;

int run_without_gpu() {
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
  const int status = run_all_tests_with_restarts();
  const bool none_passed = ::testing::UnitTest::GetInstance()->successful_test_count() == 0;
  return status == 0 && none_passed ? kSkipped : status;
}

}  // namespace
}  // namespace fmha::testing

int main(int argc, char** argv) {
  using namespace std::string_view_literals;
  if (const auto slowed = fmha::testing::slowed_backends()) {
    return fmha::cli::run_main({argv, argv + argc}, *slowed);
  }
  if (argc > 1 && (argv[1] == "--worker"sv || argv[1] == "--nvrtc"sv)) {
    return fmha::cli::run_main({argv, argv + argc}, fmha::testing::program_backends());
  }
  testing::InitGoogleTest(&argc, argv);
  return fmha::testing::run_tests();
}
