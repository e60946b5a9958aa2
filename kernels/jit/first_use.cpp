#include "jit/first_use.hpp"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "jit/cache.hpp"
#include "jit/nvrtc.hpp"
#include "runtime/memo.hpp"

namespace fmha::kernels::jit {
namespace {

constexpr const char* kWayRound = "build with FMHA_PRECOMPILE=all";

thread_local const Listener* listener = nullptr;

Nvrtc compiler_for(const std::string& name) {
  try {
    return {};
  } catch (const NoCompiler& absent) {
    throw NoCompiler(name + " is compiled at first use: " + absent.what() + ", or " + kWayRound);
  }
}

std::string binary_of(const Instance& deferred, const std::string& architecture) {
  const std::string name = deferred.name;
  const Nvrtc nvrtc = compiler_for(name);
  const std::string source = translation_unit(name, deferred.source);
  const std::string key = Cache::key(nvrtc.identity(name, architecture), source);
  const Cache cache;
  if (std::optional<std::string> kept = cache.find(key)) return *std::move(kept);

  std::fprintf(stderr, "fmha: compiling %s for %s at its first use\n", deferred.name,
               architecture.c_str());
  Listener::tell(true);
  Nvrtc::Output output = nvrtc.compile(name, architecture, source);
  Listener::tell(false);
  if (output.binary.empty()) {
    std::string error = first_error(output.log);
    std::ranges::replace(error, '\n', ' ');
    throw std::runtime_error(nvrtc.name() + " cannot compile " + name + ", so " + kWayRound + ": " +
                             error);
  }
  if (const std::string fault = cache.store(key, output.binary); !fault.empty()) {
    std::fprintf(stderr, "fmha: %s\n", fault.c_str());
  }
  return std::move(output.binary);
}

Instance loaded(Instance instance, const std::string& binary, Loader load) {
  for (Kernel* kernel : {&instance.main, &instance.before, &instance.after}) {
    if (kernel->function == nullptr) continue;
    kernel->function = load(binary, static_cast<const char*>(kernel->function));
    kernel->loaded = true;
  }
  instance.source = nullptr;
  return instance;
}

struct Slot {
  std::mutex mutex;
  std::optional<Instance> instance;
};

}  // namespace

const Instance& compiled(const Instance& deferred, const std::string& architecture, Loader load) {
  static Memo<std::pair<const Instance*, std::string>, std::unique_ptr<Slot>> slots;
  Slot& slot = *slots.get({&deferred, architecture}, [] { return std::make_unique<Slot>(); });
  const std::lock_guard lock(slot.mutex);
  if (!slot.instance) slot.instance = loaded(deferred, binary_of(deferred, architecture), load);
  return *slot.instance;
}

Listener::Listener(std::function<void(bool)> hear)
    : hear_(std::move(hear)), outer_(std::exchange(listener, this)) {}

Listener::~Listener() { listener = outer_; }

void Listener::tell(bool compiling) {
  if (listener != nullptr) listener->hear_(compiling);
}

}  // namespace fmha::kernels::jit
