#include "plugins/guard.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <tuple>

#include "problem/text.hpp"
#include "program/errors.hpp"

namespace fmha::plugins {
namespace {

constexpr unsigned kLoadingSeconds = 240;  // a framework on a cold network disk takes minutes

std::string crash_text, hang_text, exit_text;
std::atomic<pid_t> guarded_process = 0;  // not the children that a plugin forks
bool loading = false;
std::array<char, 1 << 16> signal_stack;  // for when the crash is an overflow of the stack

[[noreturn]] void end_with(std::string_view text, int status) {
  std::ignore = write(STDERR_FILENO, text.data(), text.size());
  _exit(status);
}

void give_up(int signal) { end_with(signal == SIGALRM ? hang_text : crash_text, kExitUsage); }

void on_exit_call() {
  if (getpid() != guarded_process) return;
  if (loading) end_with(exit_text, kExitUsage);
  end_with("error: a plugin called exit(); it must return FMHA_ERROR instead\n", kExitFailure);
}

}  // namespace

void forbid_exit() {
  [[maybe_unused]] static const int registered = std::atexit(on_exit_call);
  guarded_process = getpid();
}

void allow_exit() { guarded_process = 0; }

LoadGuard::LoadGuard(std::string_view entry)
    : stdout_(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)),
      directory_(::open(".", O_PATH | O_CLOEXEC)) {
  const std::string lead = fmt::format("error: -backend={}", excerpt(entry));
  crash_text = lead + " crashed while it was loading; a debugger will show where\n";
  hang_text = fmt::format("{} was still loading after {} s; leave slow work to `prepare`\n", lead,
                          kLoadingSeconds);
  exit_text = lead + " called exit() while it was loading; it must return its backend\n";
  loading = true;
  const stack_t stack{signal_stack.data(), 0, signal_stack.size()};
  sigaltstack(&stack, &stack_before_);
  struct sigaction action {};
  action.sa_flags = SA_ONSTACK;
  action.sa_handler = give_up;
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &before_[i]);
  alarm(kLoadingSeconds);
  std::fflush(stdout);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

LoadGuard::~LoadGuard() {
  std::fflush(stdout);
  dup2(stdout_, STDOUT_FILENO);
  close(stdout_);
  std::ignore = fchdir(directory_);
  close(directory_);
  loading = false;
  sigaltstack(&stack_before_, nullptr);
  alarm(0);
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
}

}  // namespace fmha::plugins
