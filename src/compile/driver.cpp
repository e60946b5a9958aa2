// hipcc or nvcc, on a copy of the sources in a temporary directory.
#include <fmt/core.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "compile/compiler.hpp"
#include "jit/sources.hpp"
#include "plugins/subprocess.hpp"
#include "problem/flags.hpp"

namespace fmha::compile {
namespace {

namespace fs = std::filesystem;

class Driver final : public Compiler {
 public:
  // `variable` is the one that names the program.
  Driver(const char* variable, const std::string& program, const std::string& options)
      : program_(fs::path(program).filename()) {
    // It runs in another directory.
    const std::string path = program_ == program ? program : fs::absolute(program).string();
    line_ = fmt::format("HIP_PLATFORM=amd {} {}", shell_quote(path), options);
    const Finished asked = run_shell(line_ + " --version 2>/dev/null");
    if (asked.status != 0) {
      throw NoCompiler(
          fmt::format("{} did not run; install it, or give its path in {}", program, variable));
    }
    version_ = asked.output;
  }

  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  ~Driver() override {
    if (std::error_code ignored; !directory_.empty()) fs::remove_all(directory_, ignored);
  }

  std::string name() const override { return program_; }

  std::string identity(const Spec& /*spec*/) const override { return version_ + line_; }

  std::string command(const Spec& spec, const std::string& source) override {
    const std::lock_guard lock(mutex_);
    if (directory_.empty()) unpack();
    write(spec.name + ".cu", source);
    return fmt::format(R"(cd {0} && {1} -I. {2}.cu -o {2}.bin 2>&1 && printf '\0' && cat {2}.bin)",
                       shell_quote(directory_.string()), line_, spec.name);
  }

 private:
  void unpack() {
    std::string pattern = fs::temp_directory_path() / "fmha_bench.XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), pattern);
    }
    directory_ = pattern;
    for (const auto& [name, text] : kernels::jit::kernel_sources()) write(name, text);
  }

  void write(std::string_view name, std::string_view text) const {
    fs::create_directories((directory_ / name).parent_path());
    std::ofstream file(directory_ / name);
    if (file << text << std::flush) return;
    throw std::system_error(errno, std::generic_category(), directory_ / name);
  }

  std::string program_, line_, version_;
  std::mutex mutex_;
  fs::path directory_;
};

}  // namespace

std::unique_ptr<Compiler> open_nvcc(const std::string& program, const Architecture& architecture) {
  return std::make_unique<Driver>(
      "FMHA_NVCC", program,
      "-std=c++20 -O3 -DNDEBUG -w -Xptxas=-v -cubin -arch=" + architecture.name);
}

std::unique_ptr<Compiler> open_hipcc(const Architecture& architecture) {
  const char* const chosen = std::getenv("FMHA_HIPCC");
  return std::make_unique<Driver>("FMHA_HIPCC", chosen != nullptr ? chosen : "hipcc",
                                  fmt::format("--offload-arch={} {} -D__HIP_PLATFORM_AMD__ --genco",
                                              architecture.name, FMHA_HIP_FLAGS));
}

}  // namespace fmha::compile
