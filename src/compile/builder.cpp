#include "compile/builder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>

#include "compile/compiler.hpp"
#include "compile/source.hpp"
#include "jit/cache.hpp"
#include "plugins/subprocess.hpp"
#include "problem/text.hpp"

namespace fmha::compile {
namespace {

using kernels::jit::Cache;
using Clock = std::chrono::steady_clock;

constexpr int kMostCompilingSeconds = 300;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string cause_in(const Finished& compiler) {
  const std::string error = kernels::jit::first_error(compiler.output);
  if (!error.empty()) return "does not compile: " + error;
  return fmt::format("the compiler ended with status {}; it may take {} s for a spec",
                     compiler.status, kMostCompilingSeconds);
}

std::unique_ptr<Compiler> open_compiler(const Architecture& architecture) {
  if (architecture.is_amd()) return open_hipcc(architecture);
  const char* const nvcc = std::getenv("FMHA_NVCC");
  return nvcc != nullptr ? open_nvcc(nvcc, architecture) : open_nvrtc(architecture);
}

class Builder {
 public:
  explicit Builder(const Architecture& architecture)
      : architecture_(architecture), compiler_(open_compiler(architecture)) {}

  Build build(const Spec& spec) {
    const Clock::time_point start = Clock::now();
    Build build{spec};
    if (const std::string_view group = spec.design->group;
        !group.empty() && !architecture_.has(group)) {
      build.state = Build::State::kNotForThisGpu;
      build.cause = fmt::format("it needs {}, which {} lacks", group, architecture_.name);
      return build;
    }
    try {
      if (const std::string reason = why_impossible(spec); !reason.empty()) throw BadValue(reason);
      compile(build);
      check_fit(build);
    } catch (const std::exception& fault) {
      build.state = Build::State::kFailed;
      build.cause = fault.what();
    }
    build.seconds = seconds_since(start);
    return build;
  }

  std::string compiler() const { return compiler_->name(); }
  const std::string& cache_fault() const { return cache_fault_; }

 private:
  void compile(Build& build) {
    const Spec& spec = build.spec;
    const std::string source = source_of(spec);
    const std::string key = Cache::key(compiler_->identity(spec), source);
    std::optional<std::string> output = cache_.find(key);
    build.state = output ? Build::State::kCached : Build::State::kBuilt;
    Finished run;
    if (!output) {
      run = run_shell(fmt::format("ulimit -t {} 2>/dev/null; {}", kMostCompilingSeconds,
                                  compiler_->command(spec, source)));
      output = run.output;
    }
    build.log = output->substr(0, output->find('\0'));
    if (run.status != 0) throw std::runtime_error(cause_in({run.status, build.log}));
    build.kernel = {spec.name,    architecture_.name, spec.design->launcher,
                    spec.type,    spec["head_dim"],   spec["value_dim"],
                    spec["rows"], spec["keys"],       output->substr(build.log.size())};
    build.kernel.binary.erase(0, 1);
    build.shared_bytes = std::ranges::max(kernels::demands_in(build.kernel.binary).shared_bytes);
    if (build.state == Build::State::kBuilt) keep(key, *output);
  }

  void keep(const std::string& key, const std::string& output) {
    const std::string fault = cache_.store(key, output);
    const std::lock_guard lock(mutex_);
    if (!fault.empty()) cache_fault_ = fault;
  }

  void check_fit(const Build& build) const {
    if (build.shared_bytes <= architecture_.shared_bytes) return;
    throw std::runtime_error(fmt::format(
        "needs {} bytes of shared memory, and a block has {} on {}; use fewer stages, rows or keys",
        build.shared_bytes, architecture_.shared_bytes, architecture_.name));
  }

  const Architecture& architecture_;
  std::unique_ptr<Compiler> compiler_;
  Cache cache_;
  std::mutex mutex_;
  std::string cache_fault_;
};

}  // namespace

Builds build_all(const std::vector<Spec>& specs, const Architecture& architecture, int workers,
                 const std::function<void()>& on_done) {
  const Clock::time_point start = Clock::now();
  Builder builder(architecture);
  std::vector<Build> each(specs.size());
#pragma omp parallel for schedule(dynamic) num_threads(workers)
  for (std::size_t i = 0; i < specs.size(); ++i) {
    each[i] = builder.build(specs[i]);
#pragma omp critical
    on_done();
  }
  return {builder.compiler(), std::move(each), seconds_since(start), builder.cache_fault()};
}

}  // namespace fmha::compile
