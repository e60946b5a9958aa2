// NVRTC is opened when it is needed and declared here, so that any build can compile for NVIDIA.
#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <ostream>

#include "compile/compiler.hpp"
#include "compile/source.hpp"
#include "fmha/boundary.hpp"
#include "problem/flags.hpp"

#ifdef FMHA_WITH_CUDA
#include <cuda.h>
#endif

namespace fmha::compile {
namespace {

namespace fs = std::filesystem;

// The host's code and the kernel must lay their parameters out alike.
#ifdef FMHA_WITH_CUDA
constexpr int kToolkit = CUDA_VERSION / 1000;
constexpr int kMapAlignment = alignof(CUtensorMap);
#else
constexpr int kToolkit = 13;
constexpr int kMapAlignment = 128;
#endif

constexpr const char* kWord = "--nvrtc";
constexpr const char* kFewRegisters = "-Xptxas=--register-usage-level=2";
constexpr const char* kFreestanding[] = {"cfloat",   "cstdint",     "cuda.h",        "stddef.h",
                                         "stdint.h", "type_traits", "vector_types.h"};

// NVRTC's 64-bit pointers to shared memory would make the tightest 16-bit Hopper kernels spill.
// The general ones are faster without kFewRegisters.
bool is_tight(const Spec& spec) {
  const bool is_general = spec.sizes.contains("general") && spec["general"] != 0;
  return spec.design->family == "hopper" && !backends::is_narrow(spec.type) && !is_general;
}

class Library {
 public:
  Library() {
    const char* const chosen = std::getenv("FMHA_NVRTC");
    const std::string name = chosen != nullptr ? chosen : fmt::format("libnvrtc.so.{}", kToolkit);
    handle_ = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ == nullptr) refuse();
  }

  // Returns an nvrtcResult, which is 0 for success.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(find(name))(arguments...);
  }

  // Of a pair of functions, the first gives a size and the second the bytes.
  std::string read(void* program, const std::string& function) const {
    std::size_t size = 0;
    call((function + "Size").c_str(), program, &size);
    std::string bytes(size, '\0');
    call(function.c_str(), program, bytes.data());
    return bytes;
  }

  fs::path path() const {
    Dl_info info{};
    dladdr(find("nvrtcVersion"), &info);
    return fs::canonical(info.dli_fname);
  }

 private:
  void* find(const char* name) const {
    void* const symbol = dlsym(handle_, name);
    if (symbol == nullptr) refuse();
    return symbol;
  }

  [[noreturn]] static void refuse() {
    throw NoCompiler(
        fmt::format("{}; install CUDA {}'s NVRTC, or give the library's path in FMHA_NVRTC",
                    dlerror(), kToolkit));
  }

  void* handle_ = nullptr;
};

class Nvrtc final : public Compiler {
 public:
  explicit Nvrtc(const Architecture& architecture)
      : options_(shell_command({"-std=c++20", "-default-device", "-DNDEBUG", "-w", "-Xptxas=-v",
                                "-arch=" + architecture.name,
                                fmt::format("-DFMHA_MAP_ALIGNMENT={}", kMapAlignment)})) {}

  std::string name() const override {
    int major = 0;
    int minor = 0;
    library_.call("nvrtcVersion", &major, &minor);
    return fmt::format("NVRTC {}.{}", major, minor);
  }

  std::string identity(const Spec& spec) const override {
    return fmt::format("{} {} {}", name(), stamp_, options_for(spec));
  }

  // By its path, since this process may have another NVRTC from Python than a fresh one would find.
  std::string command(const Spec& spec, const std::string& source) override {
    return fmt::format("FMHA_NVRTC={} /proc/{}/exe {} {}.cu {} {} 2>&1",
                       shell_quote(path_.string()), getpid(), kWord, spec.name, shell_quote(source),
                       options_for(spec));
  }

 private:
  std::string options_for(const Spec& spec) const {
    return is_tight(spec) ? options_ + " " + kFewRegisters : options_;
  }

  Library library_;
  fs::path path_ = library_.path();
  // The version does not tell one update from the next.
  std::string stamp_ = fmt::format("{} {} {}", path_.string(), fs::file_size(path_),
                                   fs::last_write_time(path_).time_since_epoch().count());
  std::string options_;
};

}  // namespace

std::unique_ptr<Compiler> open_nvrtc(const Architecture& architecture) {
  return std::make_unique<Nvrtc>(architecture);
}

bool is_nvrtc(const std::vector<std::string>& command) {
  return command.size() > 4 && command[1] == kWord;
}

int run_nvrtc(const std::vector<std::string>& command, std::ostream& out) {
  std::vector<const char*> names, texts, options;
  for (const auto& [name, text] : kernel_headers()) {
    names.push_back(name.data());
    texts.push_back(text.data());
  }
  for (const char* const name : kFreestanding) {
    names.push_back(name);
    texts.push_back("#include \"runtime/freestanding.cuh\"\n");
  }
  for (const std::string& option : std::span(command).subspan(4)) options.push_back(option.c_str());

  const Library nvrtc;
  void* program = nullptr;
  if (nvrtc.call("nvrtcCreateProgram", &program, command[3].c_str(), command[2].c_str(),
                 static_cast<int>(names.size()), texts.data(), names.data()) != 0) {
    return EXIT_FAILURE;
  }
  const int result =
      nvrtc.call("nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data());
  std::string log = nvrtc.read(program, "nvrtcGetProgramLog");
  std::erase(log, '\0');
  out << log;
  if (result == 0) out << '\0' << nvrtc.read(program, "nvrtcGetCUBIN");
  nvrtc.call("nvrtcDestroyProgram", &program);
  return result == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace fmha::compile
