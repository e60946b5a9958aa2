#include "unruly.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <thread>

#include "backends/registry.hpp"

namespace fmha::test {
namespace {

using Deed = void (*)();
using Condition = bool (*)(const fmha_problem&, const fmha_options&);

void forgo_core_file() {
  const rlimit none{0, 0};
  setrlimit(RLIMIT_CORE, &none);
}

void crash() {
  forgo_core_file();
  std::signal(SIGSEGV, SIG_DFL);  // a sanitizer would turn it into an exit status
  std::raise(SIGSEGV);
}

void give_up() {
  forgo_core_file();
  std::abort();
}

void leave() { _exit(0); }

void hang() {
  for (;;) pause();
}

void dawdle() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

void chat() {
  std::puts("hello");
  std::fflush(stdout);
}

bool always(const fmha_problem& /*problem*/, const fmha_options& /*options*/) { return true; }
bool fatal(const fmha_problem& p, const fmha_options& /*options*/) { return p.s == kFatalLength; }

bool fatal_to_second(const fmha_problem& problem, const fmha_options& options) {
  return fatal(problem, options) && options.kernel == std::string_view("second");
}

bool has_alibi_in_three_heads(const fmha_problem& p, const fmha_options& /*options*/) {
  return p.bias_kind == FMHA_ALIBI && p.h >= 3;
}

enum class Step { kPlan, kLaunch, kRelease };

template <Deed Do, Step At = Step::kLaunch, Condition When = fatal>
fmha_backend doing(const char* name) {
  static std::set<const fmha_plan*> marked;
  fmha_backend backend = renamed_cpu(name);
  backend.prepare = [](const fmha_problem* problem, const fmha_options* options, fmha_plan** plan,
                       fmha_plan_info* info, fmha_message* message) {
    if (At == Step::kPlan && When(*problem, *options)) Do();
    fmha_options unnamed = *options;
    unnamed.kernel = nullptr;
    const fmha_status status = cpu_backend()->prepare(problem, &unnamed, plan, info, message);
    if (options->kernel != nullptr) info->kernel = options->kernel;
    if (When(*problem, *options)) marked.insert(*plan);
    return status;
  };
  backend.run = [](fmha_plan* plan, const fmha_buffers* buffers, void* stream,
                   fmha_message* message) {
    if (At == Step::kLaunch && marked.contains(plan)) Do();
    return cpu_backend()->run(plan, buffers, stream, message);
  };
  backend.release = [](fmha_plan* plan) {
    if (marked.erase(plan) > 0 && At == Step::kRelease) Do();
    cpu_backend()->release(plan);
  };
  return backend;
}

fmha_backend family() {
  fmha_backend backend = doing<crash, Step::kLaunch, fatal_to_second>("family");
  backend.kernel_info = [](std::size_t index, fmha_kernel_info* info) {
    constexpr const char* kNames[] = {"first", "second", "third"};
    if (index == std::size(kNames)) return 0;
    cpu_backend()->kernel_info(0, info);
    info->name = kNames[index];
    return 1;
  };
  return backend;
}

fmha_backend chatty() {
  fmha_backend backend = doing<chat, Step::kPlan, always>("chatty");
  backend.report = [](const fmha_plan*, fmha_message* message) {
    std::snprintf(message->text, sizeof message->text, "%d", getpid());
  };
  return backend;
}

fmha_backend picky() {
  fmha_backend backend = renamed_cpu("picky");
  backend.kernel_info = nullptr;
  backend.prepare = [](const fmha_problem* p, const fmha_options* options, fmha_plan** plan,
                       fmha_plan_info* info, fmha_message* message) {
    if (p->bias_kind != FMHA_NO_BIAS || p->sequence_count > 0 || p->input_type != FMHA_FP16) {
      return FMHA_UNSUPPORTED;
    }
    const fmha_status status = cpu_backend()->prepare(p, options, plan, info, message);
    info->own_dropout = 1;
    return status;
  };
  return backend;
}

fmha_backend odd_tile() {
  fmha_backend backend = renamed_cpu("odd_tile");
  backend.abilities = 0;  // it changes the lengths as it plans
  backend.prepare = [](const fmha_problem* given, const fmha_options* options, fmha_plan** plan,
                       fmha_plan_info* info, fmha_message* message) {
    fmha_problem p = *given;
    const auto lose_key = [&](std::int64_t queries, std::int64_t& keys) {
      if (p.direction == FMHA_FORWARD && queries > 40 && keys > 1 && keys % 64 == 1) --keys;
    };
    std::vector<fmha_sequence> sequences(p.sequences, p.sequences + p.sequence_count);
    for (fmha_sequence& one : sequences) lose_key(one.queries, one.keys);
    if (sequences.empty()) lose_key(p.s, p.s_k);
    p.sequences = sequences.data();
    return cpu_backend()->prepare(&p, options, plan, info, message);
  };
  return backend;
}

}  // namespace

cli::Backends with_unruly_backends() {
  static const std::vector<fmha_backend> owned = {
      doing<crash>("crash"),
      doing<give_up>("abort"),
      doing<leave>("exit"),
      doing<hang>("hang"),
      doing<crash, Step::kPlan>("crash_plan"),
      doing<crash, Step::kRelease>("crash_release"),
      doing<dawdle, Step::kLaunch, always>("slow"),
      doing<crash, Step::kLaunch, has_alibi_in_three_heads>("fragile"),
      family(),
      chatty(),
      picky(),
      odd_tile()};
  cli::Backends backends = test_backends();
  for (const fmha_backend& backend : owned) backends.push_back(&backend);
  return backends;
}

Outcome run_unruly(std::string_view arguments) {
  return run_program(arguments, false, with_unruly_backends());
}

}  // namespace fmha::test
