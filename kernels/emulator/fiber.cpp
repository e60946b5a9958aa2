// setcontext makes a system call each time, so it only starts a fiber, and _longjmp does the rest.
// A fortified _longjmp would refuse to change stacks.
#undef _FORTIFY_SOURCE

#include "emulator/fiber.hpp"

#include <ucontext.h>

namespace fmha::kernels::emulator {
namespace {

constexpr size_t kStackBytes = size_t{64} << 10;

thread_local Fiber* beginning = nullptr;
thread_local Context creator;

}  // namespace

void Context::switch_to(Context& other) {
  if (_setjmp(registers) == 0) _longjmp(other.registers, 1);
}

Fiber::Fiber(void (*body)()) : body_(body), stack_(new char[kStackBytes]) {
  ucontext_t start{};
  getcontext(&start);
  start.uc_stack.ss_sp = stack_.get();
  start.uc_stack.ss_size = kStackBytes;
  makecontext(&start, begin, 0);
  beginning = this;
  if (_setjmp(creator.registers) == 0) setcontext(&start);
}

void Fiber::begin() {
  Fiber& self = *beginning;
  self.switch_to(creator);
  self.body_();
}

}  // namespace fmha::kernels::emulator
