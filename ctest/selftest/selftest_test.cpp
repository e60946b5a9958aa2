#include "selftest/selftest.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "backends/registry.hpp"
#include "cli/cli.hpp"
#include "selftest/launch_buffers.hpp"
#include "selftest/report.hpp"
#include "selftest/rivals.hpp"
#include "selftest/tampered.hpp"

namespace fmha::selftest {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

struct Outcome {
  int status;
  std::string out, err;
};

Outcome run_selftest(std::vector<std::string> words, const fmha_backend* backend = cpu_backend()) {
  words.insert(words.begin(), {"fmha_bench", "selftest", std::string("-backend=") + backend->name});
  std::ostringstream out, err;
  const int status = cli::run(words, {backend, fmha_emu32_backend()}, {out, err});
  return {status, out.str(), err.str()};
}

Findings examine_one(const Fault& fault, const fmha_backend& backend = *cpu_backend()) {
  return examine({&fault, 1}, {.s = 600, .d = 16, .mask = {}}, backend, Verify::kEigen);
}

const Fault& named(std::string_view name) {
  const auto found = std::ranges::find(faults(), name, &Fault::name);
  if (found == faults().end()) throw std::invalid_argument(std::string(name));
  return *found;
}

TEST(Selftest, CatchesEveryFaultByTheCheckThatIsMeantForIt) {
  const Outcome outcome = run_selftest({"-d=64", "-jsonfile=-"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto json = nlohmann::json::parse(outcome.out);
  ASSERT_GE(json["faults"].size(), 2 * 32);

  // Each follows from where the fault is planted, at s = 600.
  const std::map<std::string, std::string> symptoms = {
      {"last row of O unwritten", "in 599, the last tile; 64 of 38400 elements, all unwritten"},
      {"a row written past O", "outside o, at byte 1 past its end"},
      {"a word written past the workspace", "outside its workspace"},
      {"O truncated, not rounded", "too small as a whole"},
      {"one block reads a stale V", "every bad row is in 192..255;"},
      {"dQ all zeros", "all zero, everywhere"},
      {"dK of unseen keys unwritten", "every bad row is in 637..749;"},
      {"0 / 0 where a row sees no key", "every bad row is in 0..300;"},
      {"KV head taken as h % h_k", "only in heads 1..2"},
      {"head 0's bias for all heads", "only in head 1"},
      {"no sink where a row sees no key", "every bad row is in 0..8;"},
      {"head 0's sink for all heads", "only in head 1"},
      {"dsinks unwritten", "all unwritten"},
      {"one node sees its sibling", "every bad row is in 2;"},
      {"one block missed", "every bad row is in 96..127;"},
      {"head 0's blocks for all heads", "only in head 1"},
      {"last sequence skipped", "all unwritten, only in sequence 2"},
      {"input changed: V's padding zeroed", "changed its input v"},
      {"unordered adds", "different bits in dq"},
      {"splits that follow the batch", "sequence 0 has other bits alone"},
      {"splits that follow the bound", "sequence 1 has other bits alone"},
      {"prefix shared a page too far", "only in batch entry 1"},
      {"only first and last launch work", "9 of 10 timed launches"},
      {"1 launch in 7 skips a row", "in launch 6, o[b=0 h=2 row=99 col=63] is unwritten"},
      {"delta of the launch before", "timed launches went wrong, though not the last"},
      {"a running maximum from -1e4", "(scores far below 0)"},
      {"a lazy rescale forgets the sum", "a rising maximum"},
      {"tiles of small weights skipped", "one heavy key"},
      {"a maximum of 0 taken for no keys", "a query of zeros"},
      {"delta saturates as fp16", "(large gradients)"},
      {"-1e4 added to hidden scores", "(one key far above the rest)"},
      {"tanh overflows", "(scores far past the cap)"},
      {"a wrong page", "only in batch entry 0"},
      {"RoPE position of new K off by one", "k_cache"},
      {"new V used but not appended", "v_cache["},
      {"append lands one row early", "changed its input k"}};
  std::map<std::string, int> caught_by_ck_tile;
  std::size_t seen = 0, fragile = 0;
  for (const auto& fault : json["faults"]) {
    const bool hard = fault["caught_by"] == "hard inputs";
    EXPECT_EQ(fault["status"], hard ? "fragile" : "fail") << fault;
    fragile += hard ? 1 : 0;
    caught_by_ck_tile[fault["prec"]] += fault["ck_tile"] == "caught" ? 1 : 0;
    if (fault["name"] == "dQ all zeros") {
      EXPECT_EQ(fault["ck_tile"], "missed");
    }
    if (fault["name"] == "unordered adds") {
      EXPECT_EQ(fault["caught_by"], "bitwise rerun");  // so its values were right
    }
    if (!symptoms.contains(fault["name"])) continue;
    EXPECT_THAT(fault["message"].get<std::string>(), HasSubstr(symptoms.at(fault["name"])));
    ++seen;
  }
  EXPECT_EQ(fragile, 2 * 28);
  EXPECT_EQ(seen, 2 * symptoms.size());
  EXPECT_EQ(json["summary"]["fp8"]["caught"], 22);
  EXPECT_EQ(json["summary"]["fp8"]["planted"], 22);
  caught_by_ck_tile.erase("fp8");
  for (const auto& control : json["controls"]) EXPECT_EQ(control["status"], "pass") << control;
  for (const auto& [precision, count] : caught_by_ck_tile) {
    EXPECT_EQ(json["summary"][precision]["ck_tile"], count);
  }
  EXPECT_TRUE(json["summary"]["bf16"]["cutlass_77"].is_null());
}

TEST(Selftest, SaysWhichFaultsEightBitsHideAndCatchesTheRest) {
  const Outcome outcome = run_selftest({"-d=32", "-prec=bf8,fp8bf16", "-jsonfile=-"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto json = nlohmann::json::parse(outcome.out);
  std::vector<std::string> hidden;
  for (const auto& fault : json["faults"]) {
    EXPECT_NE(fault["caught"], fault["hidden"]) << fault;
    if (fault["hidden"] && fault["prec"] == "fp8bf16") hidden.push_back(fault["name"]);
  }
  EXPECT_THAT(hidden, AllOf(::testing::Contains("O accumulated in 16 bits"),
                            ::testing::SizeIs(::testing::Le(9))));
  EXPECT_EQ(json["summary"]["fp8bf16"]["hidden"], hidden.size());
  // All but those of an fp8 or latent cache under 16 bits, and of an fp32 O.
  EXPECT_EQ(json["summary"]["bf8"]["planted"], faults().size() - 8);
  EXPECT_THAT(outcome.err, HasSubstr("hidden by 8 bits"));
}

TEST(Selftest, NoFaultMayHideInSixteenBits) {
  Finding finding = {&named("O accumulated in 16 bits"), {}, true};
  finding.result.status = Status::kPass;
  finding.result.problem.prec = Precision::kBf16;
  EXPECT_FALSE(finding.satisfies());
  finding.result.problem.prec = Precision::kFp8;
  EXPECT_TRUE(finding.satisfies());
  EXPECT_FALSE(finding.caught());
  finding.fault = &named("a wrong page");
  EXPECT_FALSE(finding.satisfies());
}

TEST(Selftest, BackendThatIgnoresItsFaultLetsItEscapeAndExits254) {
  Tampered stubborn(cpu_backend());
  stubborn.on_prepare = [](fmha_problem& asked) { asked.scale = 0.25; };
  const Outcome outcome = run_selftest({"-d=16", "-prec=fp16"}, &stubborn.backend);
  EXPECT_EQ(outcome.status, 254);
  EXPECT_THAT(outcome.out, HasSubstr("ESCAPED"));
  EXPECT_EQ(outcome.err, "FAIL: the fault 'scale 1% off' was not caught in fp16\n");
}

TEST(Selftest, AWrongMaskReachesABackendThatBuildsAFormOfIt) {
  const Findings found = examine_one(named("one block missed"), *fmha_emu32_backend());
  EXPECT_GT(found.faults.at(0).result.mask_bytes, 0U);
  EXPECT_THAT(found.faults.at(0).result.message, HasSubstr("every bad row is in 96..127;"));
  EXPECT_TRUE(found.passed());
}

TEST(Selftest, NothingCountsAsCaughtWhereTheControlFails) {
  Tampered idle(cpu_backend());
  idle.on_launch = [](const Launch&) {};
  const Findings found = examine_one(named("scale 1% off"), idle.backend);
  EXPECT_EQ(found.faults.at(0).result.status, Status::kFail);
  EXPECT_FALSE(found.passed());
  EXPECT_THAT(found.faults.at(0).rivals, Each(Opinion::kBlamesHonest));

  RunRecord run;
  run.command = {"fmha_bench"};
  EXPECT_THAT(Table(run, {Precision::kFp16}, false).rows(found),
              AllOf(HasSubstr("NO CONTROL"), HasSubstr("rerun: fmha_bench fwd")));
}

TEST(Selftest, ErrorOfThePlantedBackendIsNoCatch) {
  const Fault throws = {"throws", Scene::kPlain, Direction::kForward,
                        +[](LaunchBuffers&) { throw std::runtime_error("no"); }};
  const Findings found = examine_one(throws);
  EXPECT_EQ(found.faults.at(0).result.status, Status::kError);
  EXPECT_TRUE(found.faults.at(0).control_passed);
  EXPECT_FALSE(found.passed());
}

TEST(Selftest, MeddlingThatChangesNothingPassesEveryRule) {
  const auto harmless = +[](LaunchBuffers& launch) {
    launch.run_with(Role::kDo, scaled(launch.get(Role::kDo), -1));
    for (const Role role : outputs_of(launch.problem))
      launch.put(role, scaled(launch.get(role), -1));
  };
  const Fault fault = {"harmless", Scene::kGrouped, Direction::kBackward, harmless};
  const Finding finding = examine_one(fault).faults.at(0);
  EXPECT_EQ(finding.result.status, Status::kPass) << finding.result.message;
  EXPECT_THAT(finding.rivals, Each(Opinion::kMissed));
}

TEST(Selftest, FaultThatTheBackendRefusesIsPlantedAroundCpu) {
  Tampered choosy(cpu_backend());
  choosy.on_prepare = [](const fmha_problem& asked) {
    if (asked.mask_right > 0) throw std::runtime_error("causal only");
  };
  const Findings found = examine_one(named("causal edge one key too far"), choosy.backend);
  EXPECT_TRUE(found.passed());
  EXPECT_EQ(found.faults.at(0).result.backend, "cpu");
  EXPECT_EQ(found.controls.at(0).backend, "cpu");
}

TEST(Selftest, BadUsageNamesTheFlagAndExits255) {
  for (const std::string flag :
       {"-s=599", "-s=8193", "-s=600,700", "-s=600:700", "-d=8", "-d=20", "-d=520", "-d=64,128",
        "-prec=fp32", "-prec=fp8fp32", "-v=0", "-mask=1", "-backend=cpu,emu32",
        "-jsonfile=no/such/folder.json"}) {
    const Outcome outcome = run_selftest({flag});
    EXPECT_EQ(outcome.status, 255) << flag;
    EXPECT_THAT(outcome.err, StartsWith("error: " + flag.substr(0, flag.find('='))));
    EXPECT_EQ(outcome.out, "");
  }
}

// Of 1,000 fp32 elements that should be `want`, the first `count` are `got`.
std::vector<bool> verdicts(const Problem& problem, double want, double got, int count) {
  const reference::Expected expected{
      1, 1, 1000, 1, std::make_unique<double[]>(1000), std::make_unique<float[]>(1000)};
  std::fill_n(expected.value.get(), 1000, want);
  std::vector<double> values(1000, want);
  std::fill_n(values.begin(), count, got);
  Tensor tensor({1, 1, 1000, 1, Element::kFp32});
  tensor.assign(values.data());
  std::vector<bool> passes;
  for (const Rival& rival : rivals())
    passes.push_back(within(rival.tolerance(problem), tensor, expected));
  return passes;
}

TEST(Rivals, PassAndFailAtTheTolerancesOfTheirSources) {
  Problem problem;
  EXPECT_THAT(verdicts(problem, 1, 1.0019, 1), ElementsAre(true, true));
  EXPECT_THAT(verdicts(problem, 1, 1.0021, 1), ElementsAre(false, true));
  EXPECT_THAT(verdicts(problem, 1, 1.0019, 600), ElementsAre(true, false));
  EXPECT_THAT(verdicts(problem, 1, NAN, 1), Each(false));
  EXPECT_THAT(verdicts(problem, -HUGE_VAL, -HUGE_VAL, 1), Each(true));
  EXPECT_THAT(verdicts(problem, -HUGE_VAL, -5e4, 1), Each(false));
  problem.direction = Direction::kBackward;
  EXPECT_THAT(verdicts(problem, 1, 1.009, 1), ElementsAre(true, true));
  EXPECT_THAT(verdicts(problem, 1, 1.019, 1), ElementsAre(true, false));
  EXPECT_THAT(verdicts(problem, 1, 1.021, 1), ElementsAre(false, false));
  problem.prec = Precision::kBf16;
  problem.d = problem.d_v = 256;
  EXPECT_TRUE(verdicts(problem, 1, 1.063, 1).at(0));
  EXPECT_FALSE(verdicts(problem, 1, 1.065, 1).at(0));
}

}  // namespace
}  // namespace fmha::selftest
