// Kernels compiled at run time, and tuning, on a GPU.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "device/facts.hpp"
#include "dispatch/backend.hpp"
#include "problem/flags.hpp"
#include "problem/text.hpp"
#include "program_test.hpp"
#include "support.hpp"

namespace fmha::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class Compiled : public ::testing::Test {
 protected:
  Compiled() {
    fs::create_directories(directory_);
    setenv("FMHA_CACHE_DIR", directory_.c_str(), 1);
  }

  ~Compiled() override { fs::remove_all(directory_); }

  std::string file(const std::string& name, const std::string& text) const {
    std::ofstream(directory_ / name) << text;
    return directory_ / name;
  }

  static std::string output_of(const std::string& arguments,
                               const cli::Backends& backends = program_backends()) {
    const std::string line = "fmha_bench " + arguments;
    const CaseScope scope(line);
    const auto words = split(line, ' ');
    std::ostringstream out;
    EXPECT_EQ(cli::run({words.begin(), words.end()}, backends, {out, out}), 0) << out.str();
    return out.str();
  }

 private:
  fs::path directory_ = fmt::format("{}fmha_compiled_{}", ::testing::TempDir(), getpid());
};

#ifdef FMHA_FIRST_USE
TEST_F(Compiled, InstancesPassWhenCompiledAtFirstUse) {
  static constexpr fmha_backend kDeferred =
      kernels::make_backend<kernels::gpu_machine, kernels::deferred_instances>("native",
                                                                               FMHA_DEVICE_MEMORY);
  const std::string problems[] = {"fwd -s=300", "bwd -s=300", "fwd -s=1 -s_k=2k -num_splits=4",
                                  "bwd -s=300 -vlayout=c"};
  for (const std::string& problem : problems) {
    EXPECT_THAT(output_of(problem + " -b=1 -h=2 -d=64 -backend=native", {&kDeferred}),
                HasSubstr("1 pass"));
  }
  EXPECT_GE(std::distance(fs::directory_iterator(std::getenv("FMHA_CACHE_DIR")), {}),
            std::ssize(problems));
}
#endif

TEST_F(Compiled, TheDefaultSetPasses) {
  EXPECT_THAT(output_of("stress -specs=default"), HasSubstr("8 PASS, 0 FAIL, 0 SKIP"));
}

TEST_F(Compiled, EveryDesignPassesInShapesThatNoInstanceHas) {
  const std::string specs = file("specs.json", R"([
    {"family": "portable", "d": 64, "rows": 64, "keys": 32, "stages": [2, 3], "depth": [32, 64]},
    {"family": "portable", "d": 64, "rows": 64, "keys": 32, "prec": "bf16", "general": 1, "stages": 2, "depth": 16},
    {"family": "portable", "d": 96, "rows": 64, "keys": 32, "prec": "bf16", "general": 1, "pipeline": "sync"},
    {"family": "portable", "direction": "bwd", "d": 64, "rows": 32, "keys": 64},
    {"family": "decode", "d": 64, "rows": 64, "keys": 64, "stages": 2},
    {"family": "portable", "pipeline": "tma", "d": 64, "rows": 64, "keys": 64, "depth": 64},
    {"family": "hopper", "d": [80, 160], "rows": 128, "keys": [80, 112], "staged": 64},
    {"family": "hopper", "prec": "e4m3", "d": 128, "rows": 128, "keys": 128},
    {"family": "hopper", "direction": "bwd", "pipeline": ["tma", "two_pass"], "d": 80, "rows": 64, "keys": 128}])");
  EXPECT_THAT(output_of("stress -specs=" + specs),
              HasSubstr(gpu_facts().arch == "sm_90" ? "16 PASS, 0 FAIL, 0 SKIP" : " 0 FAIL"));
}

TEST_F(Compiled, ATableBringsItsKernelToItsProblemAlone) {
  const std::string table = file("table.json", fmt::format(R"({{"tuning_version": 1, "entries": [
    {{"id": "fwd/b=1/h=2/s=300/d=64", "backend": "native", "device": "{}", "kernel": "any",
      "spec": {{"family": "portable", "d": 64, "rows": 64, "keys": 32}}}}]}})",
                                                           gpu_facts().name));
  const std::string flags = "fwd -b=1 -h=2 -d=64 -kname -tuning=" + table;
  const char* const kernel = "portable_fwd_fp16_d64_64x32_async_jit";
  EXPECT_THAT(output_of(flags + " -s=300"), HasSubstr(kernel));
  EXPECT_THAT(output_of(flags + " -s=301"), ::testing::Not(HasSubstr(kernel)));
}

TEST_F(Compiled, TuneRacesCompiledKernelsAndItsTableLoads) {
  const std::string flags = " -b=1 -h=2 -s=300 -d=64 -direction=fwd ";
  const std::string table = file("table.json", "");
  EXPECT_THAT(output_of("tune -specs=default -verbose" + flags + "-o=" + table),
              ::testing::AllOf(HasSubstr("d64_64x64_sync_jit"), HasSubstr("1 of 1 problem tuned")));
  EXPECT_THAT(output_of("fwd" + flags + "-tuning=" + table), HasSubstr("1 pass"));
}

}  // namespace
}  // namespace fmha::testing
