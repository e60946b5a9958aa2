#include "jit/nvrtc.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "jit/sources.hpp"

#ifdef FMHA_WITH_CUDA
#include <cuda.h>
#endif

namespace fmha::kernels::jit {
namespace {

// The host's code and the kernel must lay their parameters out alike.
#ifdef FMHA_WITH_CUDA
constexpr int kToolkit = CUDA_VERSION / 1000;
constexpr int kMapAlignment = alignof(CUtensorMap);
#else
constexpr int kToolkit = 13;
constexpr int kMapAlignment = 128;
#endif

constexpr const char* kFreestanding[] = {"cfloat",   "cstdint",     "cuda.h",        "stddef.h",
                                         "stdint.h", "type_traits", "vector_types.h"};

[[noreturn]] void refuse_library() {
  const std::string reason = dlerror();
  throw NoCompiler(reason + "; install CUDA " + std::to_string(kToolkit) +
                   "'s NVRTC, or give the library's path in FMHA_NVRTC");
}

// That of the build's own toolkit goes first: it need not be on the loader's path, and by its bare
// name a process gets whichever a framework has loaded.
void* open_library() {
  constexpr int kFlags = RTLD_LAZY | RTLD_LOCAL;
  const std::string name = "libnvrtc.so." + std::to_string(kToolkit);
  const char* const chosen = std::getenv("FMHA_NVRTC");
  void* library =
      dlopen(chosen != nullptr ? chosen : (FMHA_NVRTC_DIRECTORY + name).c_str(), kFlags);
  if (library == nullptr && chosen == nullptr) library = dlopen(name.c_str(), kFlags);
  if (library == nullptr) refuse_library();
  return library;
}

// NVRTC's 64-bit pointers to shared memory would make the tightest Hopper kernels spill.
// The general ones are faster with all the registers that ptxas likes.
bool is_tight(const std::string& instance) {
  const auto has = [&](const char* part) { return instance.find(part) != std::string::npos; };
  return instance.starts_with("hopper_") && (has("_fp16_") || has("_bf16_")) && !has("_general");
}

std::vector<std::string> options_for(const std::string& instance, const std::string& architecture) {
  std::vector<std::string> options = {"-std=c++20",
                                      "-default-device",
                                      "-DNDEBUG",
                                      "-w",
                                      "-Xptxas=-v",
                                      "-arch=" + architecture,
                                      "-DFMHA_MAP_ALIGNMENT=" + std::to_string(kMapAlignment)};
  if (is_tight(instance)) options.emplace_back("-Xptxas=--register-usage-level=2");
  return options;
}

}  // namespace

std::string translation_unit(const std::string& name, const std::string& filled) {
  return "#define FMHA_AT_RUN_TIME\n" + filled + R"(
#include "runtime/demands.hpp"
extern "C" {
__attribute__((device, used)) fmha::kernels::Demands fmha_demands =
    fmha::kernels::demands_of(fmha::kernels::)" +
         name + "::kInstance);\n}\n";
}

void* Nvrtc::find(const std::string& function) const {
  void* const symbol = dlsym(library_, function.c_str());
  if (symbol == nullptr) refuse_library();
  return symbol;
}

// Returns an nvrtcResult, which is 0 for success.
template <class... Arguments>
int Nvrtc::call(const std::string& function, Arguments... arguments) const {
  return reinterpret_cast<int (*)(Arguments...)>(find(function))(arguments...);
}

// Of a pair of functions, the first gives a size and the second the bytes.
std::string Nvrtc::read(void* program, const std::string& function) const {
  size_t size = 0;
  call(function + "Size", program, &size);
  std::string bytes(size, '\0');
  call(function, program, bytes.data());
  return bytes;
}

Nvrtc::Nvrtc() : library_(open_library()) {
  Dl_info info{};
  dladdr(find("nvrtcVersion"), &info);
  const std::filesystem::path path = std::filesystem::canonical(info.dli_fname);
  int major = 0;
  int minor = 0;
  call("nvrtcVersion", &major, &minor);
  const std::string version = std::to_string(major) + '.' + std::to_string(minor);
  path_ = path;
  name_ = "NVRTC " + version;
  // NVRTC opens this by its bare name, which finds one that is loaded already.
  dlopen((path.parent_path() / ("libnvrtc-builtins.so." + version)).c_str(), RTLD_LAZY);
}

// The version does not tell one update from the next.
std::string Nvrtc::identity(const std::string& instance, const std::string& architecture) const {
  const auto written = std::filesystem::last_write_time(path_).time_since_epoch().count();
  std::string text = name_ + ' ' + path_ + ' ' + std::to_string(std::filesystem::file_size(path_)) +
                     ' ' + std::to_string(written);
  for (const std::string& option : options_for(instance, architecture)) text += ' ' + option;
  return text;
}

Nvrtc::Output Nvrtc::compile(const std::string& instance, const std::string& architecture,
                             const std::string& source) const {
  std::vector<const char*> names, texts, words;
  for (const auto& [name, text] : kernel_sources()) {
    names.push_back(name.data());
    texts.push_back(text.data());
  }
  for (const char* const name : kFreestanding) {
    names.push_back(name);
    texts.push_back("#include \"runtime/freestanding.cuh\"\n");
  }
  const std::vector<std::string> options = options_for(instance, architecture);
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());

  void* program = nullptr;
  if (call("nvrtcCreateProgram", &program, source.c_str(), (instance + ".cu").c_str(),
           static_cast<int>(names.size()), texts.data(), names.data()) != 0) {
    return {"error: NVRTC could not create a program", ""};
  }
  const int result =
      call("nvrtcCompileProgram", program, static_cast<int>(words.size()), words.data());
  Output output = {read(program, "nvrtcGetProgramLog"),
                   result == 0 ? read(program, "nvrtcGetCUBIN") : ""};
  call("nvrtcDestroyProgram", &program);
  std::erase(output.log, '\0');
  return output;
}

std::string first_error(const std::string& log) {
  const size_t word = std::min(log.find("error"), log.find("fatal"));
  if (word == std::string::npos) return "";
  const size_t start = log.rfind('\n', word) + 1;
  const size_t end = log.find('\n', word);
  return log.substr(start, end == std::string::npos ? end : log.find('\n', end + 1) - start);
}

}  // namespace fmha::kernels::jit
