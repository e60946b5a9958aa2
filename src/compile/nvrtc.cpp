// NVRTC in a process of its own, which is this executable.
#include "jit/nvrtc.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <ostream>

#include "compile/compiler.hpp"
#include "problem/flags.hpp"

namespace fmha::compile {
namespace {

constexpr const char* kWord = "--nvrtc";

class NvrtcProcess final : public Compiler {
 public:
  explicit NvrtcProcess(const Architecture& architecture) : architecture_(architecture.name) {}

  std::string name() const override { return nvrtc_.name(); }

  std::string identity(const Spec& spec) const override {
    return nvrtc_.identity(spec.name, architecture_);
  }

  // By its path, since this process may have another NVRTC from Python than a fresh one would find.
  std::string command(const Spec& spec, const std::string& source) override {
    return fmt::format("FMHA_NVRTC={} /proc/{}/exe {} {} {} {} 2>&1", shell_quote(nvrtc_.path()),
                       getpid(), kWord, spec.name, architecture_, shell_quote(source));
  }

 private:
  kernels::jit::Nvrtc nvrtc_;
  std::string architecture_;
};

}  // namespace

std::unique_ptr<Compiler> open_nvrtc(const Architecture& architecture) {
  return std::make_unique<NvrtcProcess>(architecture);
}

bool is_nvrtc(const std::vector<std::string>& command) {
  return command.size() == 5 && command[1] == kWord;
}

int run_nvrtc(const std::vector<std::string>& command, std::ostream& out) {
  const auto [log, binary] = kernels::jit::Nvrtc().compile(command[2], command[3], command[4]);
  out << log;
  if (binary.empty()) return EXIT_FAILURE;
  out << '\0' << binary;
  return EXIT_SUCCESS;
}

}  // namespace fmha::compile
