#include "cli/progress.hpp"

#include <fmt/core.h>

#include <ostream>

namespace fmha::cli {
namespace {

constexpr std::size_t kBarWidth = 20;
constexpr std::size_t kLineWidth = 79;  // a line that wraps could not be erased
constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

void Progress::show(const std::string& stage) {
  if (!console_.interactive) return;
  std::string line = fmt::format("[{:<{}}] {}/{}", std::string(kBarWidth * done_ / cases_, '#'),
                                 kBarWidth, done_, cases_);
  if (done_ > 0) {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
    const auto left = static_cast<std::size_t>(spent.count() * static_cast<double>(cases_ - done_) /
                                               static_cast<double>(done_));
    line += fmt::format("  {}:{:02} left", left / 60, left % 60);
  }
  line += "  " + stage;
  console_.err << kEraseLine << line.substr(0, kLineWidth) << std::flush;
  drawn_ = true;
}

void Progress::advance() {
  ++done_;
  erase();
}

void Progress::erase() {
  if (drawn_) console_.err << kEraseLine << std::flush;
  drawn_ = false;
}

}  // namespace fmha::cli
