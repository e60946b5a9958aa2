#pragma once

#include <chrono>
#include <thread>

namespace fmha {

// Keeps bursts of work apart, so that each starts at the same clock and power.
class Pacer {
 public:
  explicit Pacer(double rest_ms) : rest_(rest_ms) {}

  // Time spent since the last burst counts towards the rest.
  void rest() const { std::this_thread::sleep_until(last_burst_ + rest_); }
  void end_burst() { last_burst_ = std::chrono::steady_clock::now(); }

 private:
  std::chrono::duration<double, std::milli> rest_;
  std::chrono::steady_clock::time_point last_burst_;
};

}  // namespace fmha
