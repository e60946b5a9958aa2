// From a command line, the environment and a suite to settings and problems.
#include "job/job.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <numeric>
#include <random>
#include <set>

#include "cli/arguments.hpp"
#include "problem/text.hpp"
#include "program.hpp"
#include "stress/problems.hpp"
#include "sweep/sweep.hpp"
#include "variant/features.hpp"

namespace fmha::test {
namespace {

using testing::ElementsAre;

Job job_of(const std::vector<std::string>& words) {
  return read_job({words, cli::parse_arguments(words).flags, test_backends()});
}

Job job(std::string_view line) {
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
  const Job plain = job_of({});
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
  const Job bare = job("-lse -b 3 -kname -iperm 0 -v");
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
  const Job given = job("-repeat=9");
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
  const Job drawn = job("-seed=0");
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

TEST(Flags, TheArgumentsOfAnyLengthsAndFeaturesMakeThemAgain) {
  for (const char* line :
       {"-varlen=0,1 -b=1,3 -s=0,50 -s_k=-1,70 -s_kpad=-1,90 -seed=0,4", "-mode=0,1 -s=50 -s_k=70",
        "-s=7:,5:0:9,8 -s_k=-1,8,1:2:3 -s_qpad=-1,4,9:9:12", "-mode=1 -s=5,6 -b=1,2,5 -s_kpad=8,9",
        "-q_eff_lens=4,5 -kv_eff_lens=-1 -b=2,3 -mode=0,1", "-kv_eff_lens=4", "--k=512 --d=64",
        "-bias=n,e,e:2,a:1 -dbias=0,1 -p_drop=0,0.1 -drop_seed=0 -drop_offset=18446744073709551615",
        "-drop_prefs -deterministic -vlayout=c -logits_soft_cap=1e-3 -init=3",
        "-init-style=r,n -init-style-k=0,init",
        "-prec=fp16,fp8,bf8,fp8bf16 -squant=0,1 -range_q=auto,0.1 -range_p=2 -range_o=1e-3"}) {
    for (const Problem& problem : problems(std::string(line) + " -direction=bwd")) {
      std::vector<std::string> words = problem_arguments(problem);
      words[0].insert(0, "-direction=");
      const Flags flags = cli::parse_arguments(words).flags;
      ASSERT_THAT(expand({}, flags, 1), ElementsAre(problem)) << problem_id(problem);
    }
  }
}

TEST(Flags, ALineOfCkTilesSmokeTestIsTaken) {
  const Problem p = problems(
      "-prec=bf16 -mode=1 -b=2 -h=2 -h_k=1 -d=16, -d_v=64 -s=55 -s_k=256 -bias=alibi -p_drop=0.0 "
      "-vlayout=c -num_splits=1 -page_block_size=0 -cache_batch_idx=0 -squant=auto -range_q=16 "
      "-rotary_dim=0 -s_kpad=-1 -init=uf:q -kname=1 -v=1")[0];
  EXPECT_EQ(
      problem_id(p),
      "fwd/b=2/h=2/h_k=1/s=55/s_k=256/d=16/d_v=64/mode=1/prec=bf16/vlayout=c/bias=a/num_splits=1/"
      "init=ufq");
}

TEST(Flags, ScalesAndRangesCountOnlyWhereTheyHaveAnEffect) {
  EXPECT_THAT(column("-prec=bf16,fp8 -range_q=16,auto", "range_q"),
              ElementsAre("auto", "16", "auto"));
  EXPECT_THAT(column("-prec=fp8 -squant=0,1 -range_v=2", "range_v"), ElementsAre("auto", "2"));
  EXPECT_THAT(column("-prec=bf8,fp8bf16 -range_o=3", "range_o"), ElementsAre("3", "auto"));
  EXPECT_THAT(column("-prec=fp16,fp8 -qscale=n,pt,auto", "squant"), ElementsAre("0", "0", "1"));
}

TEST(Flags, WithNoDirectionWhatHasNoBackwardRunsForwardAlone) {
  for (const char* line :
       {"-num_splits=2", "-page_block_size=1", "-cache_batch_idx", "-s_knew=-1", "-rotary_dim=2"}) {
    EXPECT_THAT(problems(line),
                ElementsAre(testing::Field(&Problem::direction, Direction::kForward)))
        << line;
  }
  EXPECT_EQ(problems("-num_splits=1 -rotary_dim=-1").size(), 2);
  EXPECT_EQ(problems("-page_block_size=0,16").size(), 3);
  EXPECT_NE(why_invalid(problems("-direction=both -s_knew=1").at(1)), std::nullopt);
}

TEST(Flags, NewKeysAreDrawnWithinTheQueriesAndTheShortestKeys) {
  const auto drawn = [](const std::string& line) {
    std::set<std::int64_t> counts;
    for (int seed = 1; seed <= 40; ++seed) {
      counts.insert(problems(line + " -s_knew=-1 -seed=" + std::to_string(seed))[0].s_knew);
    }
    return counts;
  };
  EXPECT_THAT(drawn("-s=4 -s_k=99"), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(drawn("-s=99 -s_k=50:3:70"), ElementsAre(1, 2, 3));
  EXPECT_THAT(drawn("-s=99 -kv_eff_lens=9,2"), ElementsAre(1, 2));
  EXPECT_THAT(drawn("-s=9 -s_k=0"), ElementsAre(0));
}

TEST(Flags, DrawnKeyLengthsLeaveRoomForTheNewKeys) {
  for (const char* line : {"-mode=1 -s=20", "-varlen -s=2 -s_k=20"}) {
    const Problem p = problems(std::string(line) + " -b=50 -s_knew=17")[0];
    EXPECT_EQ(std::ranges::min(p.seqlens_k), 17) << line;
    EXPECT_GT(std::ranges::max(p.seqlens_k), 20) << line;
  }
}

TEST(Flags, HardInputsHaveOneSpellingAndMaskedBiasBringsABias) {
  EXPECT_THAT(column("-init=LOW:120,low:6e4,Edges,low", "init"),
              ElementsAre("low", "low:60000", "edges"));
  EXPECT_THAT(column("-init=nf,masked-bias", "bias"), ElementsAre("n", "e"));
  EXPECT_THAT(column("-init=masked-bias -bias=e:2", "bias"), ElementsAre("e:2"));
  for (const char* line : {"-init=masked-bias -bias=n", "-init=low:-1", "-init=low:1e7",
                           "-init=low:", "-init=edges -d=4"}) {
    const Outcome outcome = run_program(std::string(line) + " -dry-run");
    EXPECT_EQ(outcome.status, 255);
    EXPECT_THAT(outcome.err, testing::HasSubstr(std::string(split(line, ' ')[0])));
  }
}

TEST(Example77, QOrKBringsItsDefaults) {
  EXPECT_EQ(problems("--q=1024"), problems("-b=16 -h=16 -s=1024"));
  EXPECT_EQ(problems("--k=512 --d=64"), problems("-b=32 -h=32 -s=512 -d=64"));
  EXPECT_EQ(problems("--q=1 --k=32k --h=4 --d_vo=64"), problems("-b=1 -h=4 -s=1 -s_k=32k -d_v=64"));
  EXPECT_EQ(problems("--q=0 --b=3 --h_k=8"), problems("-b=3 -h=16 -h_k=8 -s=0"));
  EXPECT_EQ(problems("--q=64 -s=128"), problems("-s=128"));
  EXPECT_THAT(column("--k=1k,4k", "b"), ElementsAre("16", "4"));
}

TEST(Example77, ListedLengthsAreExact) {
  EXPECT_THAT(problems("--varlen --varlen-q=100")[0].seqlens_q, ElementsAre(100));
  EXPECT_THAT(problems("--varlen --varlen-k=3:4")[0].seqlens_q, ElementsAre(3, 4));
}

TEST(Example77, RunFlagsAndStyles) {
  EXPECT_EQ(job("--iterations=3").settings.run.repeat, 3);
  EXPECT_EQ(job("-v=0 --verify").settings.run.verify, Verify::kAuto);
  EXPECT_EQ(job("--verify --skip-reference").settings.run.verify, Verify::kOff);
  const Problem p = problems("--init-style-v=s --init-style=1 --init-style-do=n")[0];
  EXPECT_THAT((std::vector{p.q_style, p.k_style, p.v_style, p.do_style}),
              ElementsAre(Style::kOnes, Style::kOnes, Style::kRowMod4, Style::kUnset));
}

TEST(Lengths, CommasListOneBatchOnlyInModeOneAndColonsAlways) {
  EXPECT_THAT(column("-mode=1 -s=100,200,1k,", "s"), ElementsAre("100:200:1024"));
  EXPECT_THAT(column("-varlen -s=100,200", "s"), ElementsAre("100", "200"));
  EXPECT_THAT(column("-s=100:200,300:0:50", "b"), ElementsAre("2", "3"));
  EXPECT_THAT(column("-mode=0,1 -s=1:2,3:4", "mode"), ElementsAre("1", "1"));
  EXPECT_THAT(column("-s=9 -s_kpad=10,20", "s_kpad"), ElementsAre("10", "20"));
  const Problem p = problems("-s=9 -q_eff_lens=1,0,9")[0];
  EXPECT_FALSE(p.group_mode);
  EXPECT_EQ(p.b, 3);
  EXPECT_THAT(p.seqlens_q, ElementsAre(1, 0, 9));
}

std::int64_t total(const std::vector<std::int64_t>& lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0});
}

TEST(Lengths, DrawnOnesKeepTheTotalStayWithinTheirPadsAndFollowTheSeed) {
  const std::vector<Problem> all =
      problems("-direction=fwd -mode=1 -b=7 -s=100 -s_k=300 -s_kpad=330 -seed=1,2");
  for (const Problem& p : all) {
    EXPECT_EQ(total(p.seqlens_q), 700);
    EXPECT_EQ(total(p.seqlens_k), 2100);
    EXPECT_GT(std::ranges::max(p.seqlens_q), 100);
    EXPECT_LE(std::ranges::max(p.seqlens_k), 330);
  }
  EXPECT_NE(all[0].seqlens_q, all[1].seqlens_q);
}

TEST(Lengths, ALargerBatchDrawsTheRestAboutTheLastLength) {
  const Problem p = problems("-mode=1 -b=5 -s=7,200")[0];
  EXPECT_THAT(p.seqlens_q, ElementsAre(7, 200, testing::_, testing::_, testing::_));
  EXPECT_EQ(total(p.seqlens_q), 807);
  EXPECT_EQ(p.seqlens_k, p.seqlens_q);
}

// Cut off two deviations below its mean, a normal has a mean 0.055 deviations higher, and 0.942 of
// the deviation.
TEST(Lengths, VarlenIsGaussianWithHalfTheMeanAsItsDeviation) {
  const std::vector<std::int64_t> lengths = problems("-varlen -b=10000 -s=1000")[0].seqlens_q;
  const double mean = static_cast<double>(total(lengths)) / 1e4;
  const double squares = std::inner_product(lengths.begin(), lengths.end(), lengths.begin(), 0.0);
  EXPECT_NEAR(mean, 1027.6, 20);
  EXPECT_NEAR(std::sqrt(squares / 1e4 - mean * mean), 471, 15);
  EXPECT_GE(std::ranges::min(lengths), 1);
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
      "-b=4 -h=16 -s=4096 -mask=0,1|-b=1 -h=16 -s=16384 -mask=0,1|"
      "-b=16 -s=1024 -d=256 -mask=0,1|-b=4 -s=4096 -d=256 -mask=0,1|-b=1 -s=16384 -d=256 -mask=0,1";
  const auto expected = [&] {
    std::vector<Problem> all;
    for (const std::string_view row : split(rows, '|')) {
      const auto more = problems("-prec=bf16 -iperm=0 -operm=0 " + std::string(row));
      all.insert(all.end(), more.begin(), more.end());
    }
    return all;
  };
  EXPECT_EQ(problems("-config=dense"), expected());
  rows +=
      "|-b=1 -h=32 -s=512,1024,2048,4096 -mask=1|-b=2 -h=8 -s=3328|"
      "-b=1 -h=64 -h_k=8 -s=8192 -mask=1|-b=1 -h=32 -s=8192 -d=192 -d_v=128 -mask=1|"
      "-b=1 -h=16 -s=16384 -mask=b:1023,0|-h=16 -s=4096:37:1500:2900:311:128:5000:777:1:1634 "
      "-mask=1|-b=4 -h=16 -s=4096 -mask=1 -init=sharp,ramp,outliers|"
      "-b=4 -h=16 -s=4096 -p_drop=0.1|-b=4 -h=16 -s=4096 -bias=e:1|"
      "-direction=bwd -b=4 -h=16 -s=4096 -mask=0,1 -deterministic=1|"
      "-direction=bwd -b=1 -h=16 -s=16384 -mask=1 -deterministic=1|"
      "-direction=fwd -b=4 -h=16 -s=4096 -prec=fp8bf16|"
      "-direction=fwd -b=1 -h=16 -s=16384 -prec=fp8bf16|"
      "-direction=fwd -b=64 -h=32 -h_k=8 -s=1 -s_k=8192|"
      "-direction=fwd -b=1 -h=32 -h_k=8 -s=1 -s_k=131072|"
      "-direction=fwd -b=8 -h=32 -h_k=8 -s=1 -s_k=2048";
  EXPECT_EQ(problems("-config=board"), expected());
}

TEST(Suite, EveryCaseIsValid) {
  for (const char* line : {"-config=hard", "-config=decode", "-config=fp8"}) {
    for (const Problem& p : problems(line)) EXPECT_EQ(why_invalid(p), std::nullopt) << line;
  }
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

TEST(Stress, HasAProblemForEachFeatureOfTheTable) {
  fmha_kernel_info kernel = stressing::presumed_kernels().front();
  kernel.input_type = FMHA_E4M3;  // no flag gives 16-bit inputs an fp32 O
  const std::size_t plain = stressing::stress_problems(kernel, 2, 0).sets.size();
  for (const kernels::Feature& feature : kernels::kFeatureTable) {
    if (feature.bit == FMHA_FEATURE_SM_COUNT) continue;  // an option of the run
    kernel.feature_bits = feature.bit;
    EXPECT_GT(stressing::stress_problems(kernel, 2, 0).sets.size(), plain) << feature.name;
  }
}

TEST(Stress, GivesAnE5m2KernelItsOwnCodesWithScales) {
  fmha_kernel_info kernel = stressing::presumed_kernels().front();
  kernel.input_type = FMHA_E5M2;
  kernel.feature_bits = FMHA_FEATURE_HEAD_SCALES | FMHA_FEATURE_FINE_SCALES;
  std::vector<std::string> precisions;
  for (const Flags& set : stressing::stress_problems(kernel, 2, 0).sets) {
    if (set.contains("prec")) precisions.push_back(set.at("prec").text);
  }
  EXPECT_THAT(precisions, ElementsAre("bf8", "bf8"));
}

}  // namespace
}  // namespace fmha::test
