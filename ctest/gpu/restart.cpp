#include "restart.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "device/device.hpp"

namespace fmha::testing {
namespace {

constexpr const char* kCountVariable = "FMHA_TEST_RESTARTS";
constexpr int kMostRestarts = 8;

// Made before each test, because a signal handler cannot allocate.
std::string notice, next_filter;

[[noreturn]] void restart(int /*signal*/) {
  alarm(0);
  if (write(STDOUT_FILENO, notice.data(), notice.size()) > 0 && !next_filter.empty()) {
    execl("/proc/self/exe", "fmha_gpu_tests", next_filter.c_str(), nullptr);
  }
  _exit(1);
}

bool gpu_works() {
  try {
    open_gpu()->wait_for_all_streams();
    return true;
  } catch (const DeviceError&) {
    return false;
  }
}

class Restarter : public ::testing::EmptyTestEventListener {
 public:
  Restarter() : filter_(GTEST_FLAG_GET(filter)) {
    if (filter_.find('-') == std::string::npos) filter_ += "-";
  }

 private:
  void OnTestStart(const ::testing::TestInfo& test) override {
    const std::string name = fmt::format("{}.{}", test.test_suite_name(), test.name());
    filter_ += ":" + name;
    notice = fmt::format("\n[  FAILED  ] {} crashed or lost the GPU\n", name);
    if (restart_count() == kMostRestarts) return;
    next_filter = "--gtest_filter=" + filter_;
    if (test.value_param() != nullptr) next_filter += ":*" + name.substr(name.rfind('/'));
  }

  void OnTestEnd(const ::testing::TestInfo& test) override {
    if (!test.result()->Failed() || gpu_works()) return;
    std::fflush(stdout);
    restart(0);
  }

  std::string filter_;
};

}  // namespace

int restart_count() {
  static const char* const kGiven = std::getenv(kCountVariable);
  static const int kCount = kGiven == nullptr ? 0 : std::stoi(kGiven);
  return kCount;
}

void restart_after_faults() {
  setenv(kCountVariable, std::to_string(restart_count() + 1).c_str(), 1);
  ::testing::UnitTest::GetInstance()->listeners().Append(new Restarter);
  struct sigaction action {};
  action.sa_handler = restart;
  action.sa_flags = SA_NODEFER;  // or the next process would find the signal blocked
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGABRT}) sigaction(signal, &action, nullptr);
}

}  // namespace fmha::testing
