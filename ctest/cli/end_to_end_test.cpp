#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "cli/help.hpp"
#include "device/facts.hpp"
#include "program.hpp"
#include "sweep/flags.hpp"

namespace fmha::test {
namespace {

using Json = nlohmann::json;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

struct Report {
  int status;
  Json json;
  std::string table;
};

Report report(const std::string& arguments) {
  const Outcome outcome = run_small("-jsonfile=- " + arguments);
  return {outcome.status, Json::parse(outcome.out), outcome.err};
}

std::vector<std::string> each(const Report& report, const char* key) {
  std::vector<std::string> values;
  for (const Json& result : report.json.at("results")) values.push_back(result.at(key));
  return values;
}

TEST(EndToEnd, AnHonestBackendPassesAndEveryOutputSaysThatItRanOnTheHost) {
  const Report run = report("-mask=b:20,3 -h_k=1");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(each(run, "status"), ElementsAre("pass", "pass"));
  EXPECT_THAT(each(run, "direction"), ElementsAre("fwd", "bwd"));
  EXPECT_THAT(run.table, HasSubstr("not GPU timings"));
  EXPECT_THAT(run.json.at("notes").dump(), HasSubstr("not GPU timings"));
  EXPECT_EQ(run.json.at("results").at(0).at("time_ms").at("samples").size(), 2);
}

TEST(EndToEnd, WithNoGpuTheCpuBackendRunsAndTheGpuReferenceIsAbsent) {
  if (gpu_count() > 0) GTEST_SKIP() << "this machine has a GPU";
  const Report run = report("-backend=auto");
  EXPECT_THAT(each(run, "backend"), ElementsAre("cpu", "cpu"));
  EXPECT_THAT(run.table, HasSubstr("no GPU was found"));
  EXPECT_EQ(run_small("-v=2").status, 77);
}

TEST(EndToEnd, ABackendThatZeroesDqFails) {
  const Report run = report("-backend=zero_dq -prec=fp16,bf16");
  EXPECT_EQ(run.status, 254);
  EXPECT_THAT(each(run, "status"), ElementsAre("pass", "fail", "pass", "fail"));
  const Json& checks = run.json.at("results").at(1).at("validation");
  EXPECT_EQ(checks.at("dq").at("passed"), false);
  EXPECT_EQ(checks.at("dk").at("passed"), true);
  EXPECT_THAT(run.table, HasSubstr("rerun: fmha_bench bwd -b=1 -h=2 -s=70 -d=32"));
}

TEST(EndToEnd, ABackendWhoseScaleIsOnePerCentOffFails) {
  const Report run = report("-backend=off_scale -prec=fp16,bf16 -s=200 -d=64");
  EXPECT_EQ(run.status, 254);
  EXPECT_THAT(each(run, "status"), ElementsAre("fail", "fail", "fail", "fail"));
}

TEST(EndToEnd, ABackendsErrorIsItsResultAndTheOthersGoOn) {
  const Report run = report("-direction=fwd -backend=broken,cpu");
  EXPECT_EQ(run.status, 254);
  EXPECT_THAT(each(run, "status"), ElementsAre("error", "pass"));
  EXPECT_THAT(run.table, HasSubstr("the launch was refused"));
}

TEST(EndToEnd, AnUncheckedCaseIsNeverAPass) {
  const Report run = report("-backend=zero_dq -v=0");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(each(run, "status"), ElementsAre("unverified", "unverified"));
  EXPECT_TRUE(run.json.at("results").at(1).at("validation").empty());
}

TEST(EndToEnd, ASweepListsWhatCannotRunAndGoesOn) {
  const Report run = report("-direction=fwd -h_k=3,1 -d=584,32");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(each(run, "status"), ElementsAre("invalid", "invalid", "unsupported", "pass"));
  EXPECT_THAT(run.table, HasSubstr("-h_k=3 does not divide -h=2"));
}

TEST(EndToEnd, ARunInWhichNothingIsSupportedFails) {
  for (const char* arguments : {"-d=584", "-d=584 -h_k=1,3", "-kernel-filter=no_such_kernel"}) {
    const Outcome outcome = run_small(arguments);
    EXPECT_EQ(outcome.status, 254) << arguments;
    EXPECT_THAT(outcome.err, testing::StartsWith("unsupported: "));
  }
}

TEST(EndToEnd, ASweepGoesOnPastFeaturesThatClash) {
  const Report run = report("-direction=bwd -b=2 -s=9:20 -s_qpad=12,20 -bias=n,e -dbias");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(each(run, "status"), ElementsAre("invalid", "invalid", "invalid", "pass"));
  EXPECT_EQ(run.json.at("results").at(3).at("problem").at("seqlens_k"), Json({9, 20}));
}

TEST(EndToEnd, DbiasHasNoEffectOnAForwardCase) {
  EXPECT_EQ(run_small("-direction=fwd -dbias").status, 0);
  EXPECT_THAT(each(report("-bias=n,e -dbias"), "status"),
              ElementsAre("pass", "invalid", "pass", "pass"));
}

TEST(EndToEnd, TheKeepProbabilityThatWasUsedIsReported) {
  const Report run = report("-direction=fwd -dropout=0.1");
  EXPECT_EQ(run.json.at("results").at(0).at("keep_probability"), 230.0 / 256);
  EXPECT_THAT(run.table, HasSubstr("230/256"));
}

TEST(EndToEnd, ANamedBackendWhoseKernelsRanNothingCannotHideBehindAnother) {
  const Outcome lost = run_small("-backend=cpu,emu64 -kernel-filter=cpu");
  EXPECT_EQ(lost.status, 254);
  EXPECT_THAT(lost.err, testing::StartsWith("unsupported: emu64 ran no case"));
  const Outcome peer = run_small("-backend=cpu,library");
  EXPECT_EQ(peer.status, 0);
  EXPECT_THAT(peer.err, testing::StartsWith("note: library ran no case"));
}

TEST(EndToEnd, AKernelFilterThatWouldBacktrackForEverEnds) {
  EXPECT_THAT(run_program("list -backend=emu64 -kernel-filter=(.*)*(.*)*!").out,
              testing::StartsWith("emu64: 0 kernels"));
  EXPECT_EQ(run_program("stress -specs=default -kernel-filter=(.*)*(.*)*!").status, 254);
  EXPECT_THAT(run_program("list -kernel-filter=^(?!bwd)").err, HasSubstr("no lookahead"));
}

TEST(EndToEnd, AnEmulatorGetsFewRepeatsAndAllLeavesItOutOfALargeRun) {
  const Outcome named = run_program("fwd -backend=emu64 -b=1 -h=1 -s=9 -d=8");
  EXPECT_THAT(named.out, HasSubstr("-repeat=2 after -warmup=0"));
  const std::string large = "-direction=fwd -s=2k -d=64 -v=0 -kernel-filter=none -backend=all";
  EXPECT_THAT(each(report(large), "backend"), Not(testing::Contains("emu64")));
  EXPECT_THAT(each(report(large + ",emu64"), "backend"), testing::Contains("emu64"));
}

TEST(EndToEnd, FormatCkPrintsOnlyItsLinesAndWritesAFlatObjectForEach) {
  const ScratchDirectory scratch;
  const Outcome outcome = run_small(
      "-format=ck -json -kname -b=2 -s=9:5 -s_kpad=12 -operm=0 -mask=b:3,0 -bias=a:1 "
      "-deterministic");
  EXPECT_THAT(
      lines_of(outcome.out),
      ElementsAre(testing::StartsWith("[fp16|group|bhsd-bshd] b:2, h:2/2, s:9/9(12), d:32/32, "
                                      "scale_s:0.176777, bias:alibi[1], p_drop:0, lse:0, qscale:n, "
                                      "mask:b(3:0), v:r, q_logical:[9,5], q_padded:[-1,-1], "
                                      "k_logical:[9,5], k_padded:[12,12], cpu_fwd_fp16, "),
                  ContainsRegex("deterministic:1, workspace:1MiB, mask:.*GB/s, valid:y$")));
  const std::vector<std::string> objects = lines_of(read_text("fmha_bench.json"));
  ASSERT_EQ(objects.size(), 2);
  Json forward = Json::parse(objects[0]);
  EXPECT_GT(forward.at("perf").at(0).at("gbytes"), 0);
  EXPECT_NEAR(forward.at("scale_s"), 0.176777, 1e-6);
  forward.erase("perf");
  forward.erase("scale_s");
  EXPECT_EQ(forward, Json::parse(R"({"name": "fmha_fwd", "prec": "fp16", "mode": "group",
      "io_layout": "bhsd-bshd", "batch": 2, "nhead": 2, "nhead_k": 2, "seqlen_q": 9, "seqlen_k": 9,
      "seqlen_kpads": 12, "hdim_q": 32, "hdim_v": 32, "p_drop": 0, "lse": 0, "squant": 0,
      "qscale": "no_scale",
      "bias": "alibi", "vlayout": "r", "verification": "pass"})"));
  EXPECT_EQ(Json::parse(objects[1]).at("mask"), "mask_bottom_right");
  EXPECT_EQ(Json::parse(objects[1]).at("o_perm"), "false");
}

TEST(EndToEnd, WhatIsAbsentIsASkipAndNeverAFallBack) {
  const Outcome outcome = run_small("-backend=cpu,absent");
  EXPECT_EQ(outcome.status, 77);
  EXPECT_THAT(outcome.err, HasSubstr("its library is missing"));
  EXPECT_EQ(outcome.out, "");
  EXPECT_EQ(run_small("-device=999").status, 77);
}

TEST(EndToEnd, AllMeansEachBackendThatWorksHereOnce) {
  EXPECT_THAT(each(report("-direction=fwd -backend=twin,all"), "backend"),
              ElementsAre("twin", "cpu", "zero_dq", "off_scale", "broken", "library", "emu64"));
}

TEST(EndToEnd, TwoBackendsGetAGeometricMeanForEachDirection) {
  const Outcome outcome = run_small("-backend=cpu,twin -mask=0,1");
  EXPECT_THAT(outcome.out, ContainsRegex("fwd: cpu over twin, geometric mean [0-9.]+ of 2 cases"));
  EXPECT_THAT(outcome.out, ContainsRegex("bwd: cpu over twin, geometric mean [0-9.]+ of 2 cases"));
}

TEST(EndToEnd, AResultsCommandRerunsThatOneCase) {
  const Json first =
      report("-mask=1,t:5,6 -seed=0 -kernel-filter=cpu -atol=1").json.at("results").at(3);
  std::string command = first.at("command");
  std::erase(command, '\'');
  const Outcome outcome = run_program(command.substr(command.find(' ') + 1) + " -jsonfile=-");
  const Json again = Json::parse(outcome.out).at("results");
  ASSERT_EQ(again.size(), 1);
  for (const char* key : {"id", "problem", "kernel", "command", "validation"}) {
    EXPECT_EQ(again.at(0).at(key), first.at(key));
  }
}

TEST(EndToEnd, TheJsonFileIsNamedAfterTheDirectionsAndNothingElseIsLeft) {
  const ScratchDirectory scratch;
  for (const char* arguments : {"", "-json", "-json -direction=fwd", "-json -direction=bwd",
                                "-jsonfile=mine.json -dump=tensors.st"}) {
    EXPECT_EQ(run_small(arguments).status, 0) << arguments;
  }
  EXPECT_THAT(scratch.files(), ElementsAre("fmha_bench.json", "fmha_bwd.json", "fmha_fwd.json",
                                           "mine.json", "tensors.st"));
}

TEST(EndToEnd, ALongCaseOnTheHostGetsFewerRepeatsUnlessTheyWereChosen) {
  const std::string flags = "fwd -backend=broken -b=1 -h=1 -s=8k -d=64 -v=0 -jsonfile=-";
  const Outcome shortened = run_program(flags);
  EXPECT_LT(Json::parse(shortened.out).at("method").at("repeat"), 20);
  EXPECT_THAT(shortened.err, HasSubstr("fewer repeats"));
  EXPECT_EQ(Json::parse(run_program(flags + " -repeat=20").out).at("method").at("repeat"), 20);
  EXPECT_EQ(Json::parse(run_program(flags + " -s=64").out).at("method").at("repeat"), 20);
}

TEST(EndToEnd, OnlyATerminalGetsAProgressBar) {
  const std::string flags = "fwd -backend=cpu -b=1 -h=1 -s=8,9 -d=8";
  const Outcome terminal = run_program(flags, true);
  EXPECT_THAT(terminal.err, HasSubstr("[##########          ] 1/2"));
  EXPECT_THAT(terminal.err, testing::EndsWith("\r\x1b[K"));
  EXPECT_EQ(run_program(flags).err, "");
}

TEST(Commands, ADryRunListsWorkAndNeedsNoDevice) {
  const Outcome outcome = run_program("fwd -backend=absent -dry-run -h_k=8,3");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, ContainsRegex("fwd +8 +90.73 +[0-9.]+ MiB"));
  EXPECT_THAT(outcome.out, HasSubstr("invalid: -h_k=3"));
}

TEST(Commands, ADryRunSaysWhatItLeavesOut) {
  const std::string plain = run_program("-dry-run").out;
  EXPECT_THAT(plain, ContainsRegex("GFLOP +tensors\n"));
  EXPECT_THAT(plain, HasSubstr("inputs and outputs alone"));
  EXPECT_THAT(plain, Not(HasSubstr("JSON")));
  EXPECT_THAT(run_program("-dry-run -jsonfile=-").out, HasSubstr("-dry-run writes no JSON"));
}

TEST(Commands, LongListsOfLengthsStayWithinThePage) {
  std::string list = "10";
  for (int length = 11; length < 70; ++length) list += ":" + std::to_string(length);
  for (const char* rest : {"", " -dry-run", ",5:6", ",5:6 -dry-run"}) {
    std::string out = run_program("fwd -backend=cpu -repeat=1 -h=1 -d=16 -s=" + list + rest).out;
    EXPECT_LE(widest_line(out), 100) << out;
    std::erase_if(out, [](char c) { return c == ' ' || c == '\n'; });
    EXPECT_THAT(out, HasSubstr(list));
  }
}

TEST(Help, IsShortAndSaysHowToSeeTheRest) {
  const Outcome help = run_program("--help");
  EXPECT_EQ(help.status, 0);
  for (const char* part :
       {"\n  -s=", "\n  -backend=", "\nExamples:\n", "--help=all", "--help=FLAG"})
    EXPECT_THAT(help.out, HasSubstr(part));
  for (const char* same :
       {"fwd --help", "bwd --help", "fwd -?", "help", "--help fwd", "-help -b=1"})
    EXPECT_EQ(run_program(same).out, help.out) << same;
  for (const cli::Command& command : cli::commands()) {
    const std::string out = run_program(std::string(command.word) + " --help").out;
    EXPECT_LT(lines_of(out).size(), 80) << command.word;
    EXPECT_LE(widest_line(out), 100) << command.word;
  }
}

TEST(Help, ReachesEveryFlagByItsNameByATopicAndAmongAll) {
  const std::string all = run_program("--help=all").out, brief = run_program("--help").out;
  EXPECT_LE(widest_line(all), 100);
  EXPECT_EQ(run_program("fwd --help ALL").out, all);
  std::string topics;
  for (const cli::FlagGroup& group : cli::flag_groups()) {
    const std::string name(group.name);
    EXPECT_THAT(brief.substr(brief.find("--help=TOPIC")), HasSubstr(name));
    topics += run_program("--help=" + name).out;
  }
  for (const FlagInfo* flag : all_flags()) {
    const std::string name(flag->name), entry = "\n  -" + name + "=";
    EXPECT_THAT(all, HasSubstr(entry));
    EXPECT_THAT(topics, HasSubstr(entry));
    EXPECT_THAT('\n' + run_program("--help=" + name).out, HasSubstr(entry));
    EXPECT_THAT('\n' + run_program("help -" + name).out, HasSubstr(entry));
  }
  EXPECT_THAT(run_program("fuzz --help=all").out, HasSubstr("\n  -mask="));
}

TEST(Help, OnAnUnknownSubjectNamesTheTopics) {
  for (const std::string subject : {"colour", "-"}) {
    const Outcome help = run_program("--help=" + subject);
    EXPECT_EQ(help.status, 255);
    EXPECT_THAT(help.err, HasSubstr("--help=" + subject + " names nothing; use all, a flag"));
    EXPECT_THAT(help.err, HasSubstr("timing"));
  }
}

TEST(Commands, VersionNamesTheProgram) {
  EXPECT_THAT(run_program("--version").out, ContainsRegex("^fmha_bench [0-9]+\\.[0-9]+\\.[0-9]+ "));
}

TEST(Commands, ListShowsTheChosenKernelsAndTheSuites) {
  const std::string out = run_program("list -backend=cpu -kernel-filter=bwd").out;
  EXPECT_THAT(out, HasSubstr("cpu_bwd_bf16"));
  EXPECT_THAT(out, Not(HasSubstr("cpu_fwd")));
  EXPECT_THAT(out, Not(HasSubstr("twin")));
  EXPECT_THAT(out, ContainsRegex("dense +36 "));
}

TEST(Commands, ListShowsTileResourcesAndFeaturesWithinThePage) {
  const std::string out = run_program("list").out;
  EXPECT_LE(widest_line(out), 100);
  EXPECT_THAT(out, HasSubstr("architecture: emu64\n"));
  EXPECT_THAT(
      out,
      ContainsRegex("_general +bwd +bf16 +64/64 +[0-9]+x[0-9]+ +[0-9]+ +[0-9.]+ +gebacpdvns8zm\n"));
}

TEST(Commands, StressCountsKernelsAndAFailureSaysHowToRerunIt) {
  const Outcome outcome = run_program("stress -backend=absent,zero_dq -kernel-filter=bf16");
  EXPECT_EQ(outcome.status, 254);
  EXPECT_EQ(lines_of(outcome.out).back(), "1 PASS, 1 FAIL, 2 SKIP");
  EXPECT_THAT(outcome.out, HasSubstr("rerun: fmha_bench bwd "));
}

TEST(Commands, StressSucceedsOnlyIfAKernelPassed) {
  const Outcome one = run_program("stress -backend=absent,cpu -num-kernels=1");
  EXPECT_EQ(one.status, 0);
  EXPECT_EQ(lines_of(one.out).back(), "1 PASS, 0 FAIL, 0 SKIP");
  EXPECT_EQ(run_program("stress -backend=absent").status, 77);
  EXPECT_EQ(run_program("stress -kernel-filter=no_such_kernel").status, 254);
  EXPECT_EQ(run_program("stress -v=0").status, 255);
}

TEST(Commands, InfoSaysWhyABackendCannotRun) {
  const Outcome outcome = run_program("info");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, ContainsRegex("cpu +ready"));
  EXPECT_THAT(outcome.out, ContainsRegex("absent +unavailable +its library is missing"));
}

}  // namespace
}  // namespace fmha::test
