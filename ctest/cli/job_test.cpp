// From a command line, the environment and a suite to settings and problems.
#include "cli/job.hpp"

#include <gmock/gmock.h>

#include <cstdlib>
#include <iostream>
#include <random>

#include "cli/arguments.hpp"
#include "problem/text.hpp"
#include "program.hpp"

namespace fmha::test {
namespace {

using testing::ElementsAre;

cli::Job job_of(const std::vector<std::string>& words) {
  return cli::read_job(
      {words, cli::parse_arguments(words).flags, test_backends(), {std::cout, std::cerr}});
}

cli::Job job(std::string_view line) {
  const auto words = split(line, ' ');
  return job_of({words.begin(), words.end()});
}

std::vector<Problem> problems(std::string_view line) { return job(line).problems; }

// The values of one flag over the forward cases.
std::vector<std::string> column(const std::string& line, std::string_view flag) {
  std::vector<std::string> texts;
  for (const Problem& problem : problems(line + " -direction=fwd")) {
    for (const Label& label : labels(problem)) {
      if (label.name == flag) texts.push_back(label.text);
    }
  }
  return texts;
}

class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

TEST(Flags, NoneGiveTheDefaultProblemInBothDirections) {
  const cli::Job plain = job_of({});
  Problem backward;
  backward.direction = Direction::kBackward;
  EXPECT_THAT(plain.problems, ElementsAre(Problem{}, backward));
  EXPECT_EQ(plain.settings.run.warmup, 5);
  EXPECT_EQ(plain.settings.run.repeat, 20);
  EXPECT_EQ(plain.settings.run.verify, Verify::kAuto);
  EXPECT_EQ(plain.settings.run.timer, Timer::kGpu);
  EXPECT_TRUE(plain.settings.run.cold_cache);
  EXPECT_FALSE(plain.settings.json);
}

TEST(Flags, TakeOneDashOrTwoAndAnEqualsSignOrASpace) {
  for (const char* line : {"-h=4", "--h=4", "-h 4", "--h 4", "-H=4", "-h=16 --h 2 -h=4"}) {
    EXPECT_THAT(column(line, "h"), ElementsAre("4")) << line;
  }
}

TEST(Flags, ANegativeNumberIsAValue) {
  const Problem p = problems("-s 9 -s_k -1 -scale -.5 -h 4")[0];
  EXPECT_EQ(p.s_k, 9);
  EXPECT_EQ(p.scale, -0.5);
  EXPECT_EQ(p.h, 4);
}

TEST(Flags, ABareBooleanMeansOneAndLeavesTheNextFlagAlone) {
  const cli::Job bare = job("-lse -b 3 -kname -iperm 0 -v");
  EXPECT_TRUE(bare.problems[0].lse);
  EXPECT_EQ(bare.problems[0].b, 3);
  EXPECT_EQ(bare.problems[0].iperm, Layout::kBshd);
  EXPECT_TRUE(bare.settings.kname);
  EXPECT_EQ(bare.settings.run.verify, Verify::kEigen);
}

TEST(Flags, TheLastOfAFlagAndItsAliasWins) {
  EXPECT_EQ(problems("-scale=1 -scale_s=2")[0].scale, 2);
  EXPECT_EQ(problems("-scale_s=2 -scale=1")[0].scale, 1);
}

TEST(Flags, RunFlagsReachTheRunner) {
  const RunOptions run =
      job("-v=2 -rtol=0.5 -atol=1e-3 -warmup=1 -repeat=auto -timer=graph -cache=warm -sm-count=7 "
          "-kernel-filter=a{1,2}|[bc]")
          .settings.run;
  EXPECT_EQ(run.verify, Verify::kGpu);
  EXPECT_EQ(run.rtol, 0.5);
  EXPECT_EQ(run.atol, 1e-3);
  EXPECT_EQ(run.warmup, 1);
  EXPECT_EQ(run.repeat, std::nullopt);
  EXPECT_EQ(run.timer, Timer::kGraph);
  EXPECT_FALSE(run.cold_cache);
  EXPECT_EQ(run.sm_count, 7);
  EXPECT_EQ(run.kernel_filter, "a{1,2}|[bc]");
}

TEST(Flags, TheEnvironmentReplacesOnlyADefault) {
  const Variable warmup("CK_WARMUP", "1");
  const Variable repeat("CK_REPEAT", "2");
  const Variable seed("FMHA_SEED", "3");
  const cli::Job given = job("-repeat=9");
  EXPECT_EQ(given.settings.run.warmup, 1);
  EXPECT_EQ(given.settings.run.repeat, 9);
  EXPECT_EQ(given.problems[0].seed, 3);
  EXPECT_EQ(job_of({}).settings.run.repeat, 2);
}

TEST(Flags, ABadVariableIsNamed) {
  const Variable repeat("CK_REPEAT", "many");
  const Outcome outcome = run_program("-dry-run");
  EXPECT_EQ(outcome.status, 255);
  EXPECT_THAT(outcome.err, testing::HasSubstr("CK_REPEAT=many"));
}

TEST(Flags, SeedZeroDrawsOneSeedForTheRunAndReportsIt) {
  const cli::Job drawn = job("-seed=0");
  EXPECT_EQ(drawn.problems[0].seed, drawn.problems[1].seed);
  EXPECT_NE(drawn.problems[0].seed, problems("-seed=0")[0].seed);
  EXPECT_THAT(drawn.notes, ElementsAre(testing::HasSubstr(std::to_string(drawn.problems[0].seed))));
}

TEST(Flags, AProblemsArgumentsMakeItAgainWhateverTheEnvironment) {
  const Variable seed("FMHA_SEED", "5");
  const std::vector<Problem> all = problems(
      "-h=6 -h_k=-1,2 -s=0,77 -s_k=-1,3328 -d=64 -d_v=-1,128 -prec=fp16,bf16 -mask=0,2,xt:9 "
      "-iperm=0,1 -operm=0,1 -scale=0,0.1,-3e-7 -lse=0,1 -init=nf,ni "
      "-seed=11939,18446744073709551615");
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const Problem& problem = all[random() % all.size()];
    std::vector<std::string> words = problem_arguments(problem);
    words[0].insert(0, "-direction=");
    ASSERT_THAT(job_of(words).problems, ElementsAre(problem)) << problem_id(problem);
  }
}

TEST(Sweep, ListsGiveTheirProductWithBackwardRightAfterItsForward) {
  std::vector<std::string> ids;
  for (const Problem& p : problems("-s=1k,4K -d=64,128")) ids.push_back(problem_id(p));
  EXPECT_THAT(ids, ElementsAre("fwd/b=2/h=8/s=1024/d=64", "bwd/b=2/h=8/s=1024/d=64",
                               "fwd/b=2/h=8/s=1024/d=128", "bwd/b=2/h=8/s=1024/d=128",
                               "fwd/b=2/h=8/s=4096/d=64", "bwd/b=2/h=8/s=4096/d=64",
                               "fwd/b=2/h=8/s=4096/d=128", "bwd/b=2/h=8/s=4096/d=128"));
}

TEST(Sweep, ARangeDoublesUpToItsEnd) {
  EXPECT_THAT(column("-s=512..2k,3..20", "s"), ElementsAre("512", "1024", "2048", "3", "6", "12"));
}

TEST(Sweep, AWindowKeepsItsComma) {
  EXPECT_THAT(column("-mask=0,t:128,30,b:4,35,xt:4,1", "mask"),
              ElementsAre("0", "t:128,30", "b:4,35", "t:2,1", "1"));
}

TEST(Sweep, ATrailingCommaAndARepeatedCaseAreIgnored) {
  EXPECT_THAT(column("-d=16,", "d"), ElementsAre("16"));
  EXPECT_THAT(column("-s=1k,7,1024", "s"), ElementsAre("1024", "7"));
  EXPECT_EQ(problems("-direction=both,fwd").size(), 2);
}

TEST(Sweep, FollowingSizesAndTokensAreResolvedForEachCase) {
  EXPECT_THAT(column("-s=5,6", "s_k"), ElementsAre("5", "6"));
  EXPECT_THAT(column("-tokens=4k -s=1k,3k,8k,0", "b"), ElementsAre("4", "1", "1", "1"));
}

TEST(Suite, TheBoardHoldsItsRows) {
  std::string rows =
      "-b=16 -h=32 -s=1024 -d=64 -mask=0,1|-b=4 -h=32 -s=4096 -d=64 -mask=0,1|"
      "-b=1 -h=32 -s=16384 -d=64 -mask=0,1|-b=16 -h=16 -s=1024 -mask=0,1|"
      "-b=4 -h=16 -s=4096 -mask=0,1|-b=1 -h=16 -s=16384 -mask=0,1";
  const auto expected = [&] {
    std::vector<Problem> all;
    for (const std::string_view row : split(rows, '|')) {
      const auto more = problems(std::string(row) + " -prec=bf16 -iperm=0 -operm=0");
      all.insert(all.end(), more.begin(), more.end());
    }
    return all;
  };
  EXPECT_EQ(problems("-config=dense"), expected());
  rows +=
      "|-b=1 -h=32 -s=512,1024,2048,4096 -mask=1|-b=2 -h=8 -s=3328|"
      "-b=1 -h=64 -h_k=8 -s=8192 -mask=1|-b=1 -h=16 -s=16384 -mask=b:1023,0";
  EXPECT_EQ(problems("-config=board"), expected());
}

TEST(Suite, TheCommandLineOverridesACaseAndACaseTheSharedFlags) {
  const ScratchDirectory scratch;
  write_text("my.json", R"({"flags": {"h": 4, "repeat": 7, "warmup": 1, "tokens": 64},
                            "cases": [{"s": 8}, {"s": 16, "h": 2}, {"s": 4, "b": 5}]})");
  EXPECT_THAT(column("-config=my.json", "h"), ElementsAre("4", "2", "4"));
  EXPECT_THAT(column("-config=my.json", "b"), ElementsAre("8", "4", "5"));
  EXPECT_THAT(column("-config=my.json -h=6", "h"), ElementsAre("6", "6", "6"));
  EXPECT_THAT(column("-config=my.json -b=3", "b"), ElementsAre("3", "3", "3"));
  const RunOptions run = job("-config=my.json -warmup=3").settings.run;
  EXPECT_EQ(run.repeat, 7);
  EXPECT_EQ(run.warmup, 3);
}

TEST(Suite, ReadsTheSameHoweverItWasSavedOrTyped) {
  const ScratchDirectory scratch;
  for (
      const char* text : {
          R"([{"s": [8, 1024], "prec": "bf16", "lse": 1, "mask": "t:1,2"}])",
          "\xEF\xBB\xBF// a note\r\n[{\"s\": \"8, 1k\", /* b */ \"prec\": \"bf16\",\r\n"
          "\"lse\": true, \"mask\": [\"t:1,2\"]}]\r\n",
          R"({"Flags": {"PREC": "BF16", "--lse": "on"}, "CASES": [{"-s": [8.0, "1K"], "mask": "T:1,2"}]})",
      }) {
    write_text("my.json", text);
    EXPECT_EQ(problems("-config=my.json"), problems("-s=8,1024 -prec=bf16 -lse -mask=t:1,2"))
        << text;
  }
}

}  // namespace
}  // namespace fmha::test
