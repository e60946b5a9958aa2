#include <gmock/gmock.h>

#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "backends/registry.hpp"
#include "cli/arguments.hpp"
#include "fuzz/campaign.hpp"
#include "fuzz/draw.hpp"
#include "problem/cache.hpp"
#include "problem/text.hpp"
#include "sweep/sweep.hpp"
#include "unruly.hpp"

namespace fmha::test {
namespace {

using namespace fmha::fuzzing;
using Json = nlohmann::json;
using testing::Ge;
using testing::HasSubstr;

Target gpu_target() {
  const fmha_backend* backend = fmha_emu32_backend();  // it lists the portable GPU kernels
  return {.backend = backend, .kernels = list_kernels(*backend), .on_gpu = true};
}

Target cpu_target() { return {.backend = cpu_backend()}; }

std::vector<Case> draw_cases(int count, const Pins& pins = {}, const Focus& focus = {},
                             const Target& target = gpu_target()) {
  std::vector<Case> cases;
  cases.reserve(count);
  for (int n = 0; n < count; ++n)
    cases.push_back(draw_case(target, pins, {.seed = 7, .number = n}, focus));
  return cases;
}

Json fuzz(const std::string& flags, int status) {
  const Outcome outcome = run_unruly("fuzz -jsonfile=- " + flags);
  EXPECT_EQ(outcome.status, status) << outcome.err;
  return Json::parse(outcome.out);
}

// Without the program's name, and with no quotes.
std::string arguments_of(std::string command) {
  std::erase(command, '\'');
  return command.substr(command.find(' ') + 1);
}

TEST(FuzzDraws, ReachEveryFlagInputAndKernelAndTheEdgesOfTiles) {
  std::set<std::string> flags, inputs, kernels;
  std::map<std::string, int> seen;
  for (const Case& one : draw_cases(1000)) {
    const Problem& p = one.problem;
    ASSERT_EQ(why_invalid(p), std::nullopt) << problem_id(p);
    for (const Label& label : labels(p)) {
      if (label.notable) flags.emplace(label.name);
    }
    inputs.insert(to_text(p.init));
    kernels.insert(one.kernel);
    seen["edge"] += p.s > 2 && (p.s + 1) % 32 <= 2 ? 1 : 0;
    seen["empty"] += p.s == 0 || p.s_k == 0 || std::ranges::count(p.seqlens_k, 0) > 0 ? 1 : 0;
    seen["long"] += std::min(p.s, p.s_k) > 1000 ? 1 : 0;
    seen["odd dim"] += p.d % 16 != 0 ? 1 : 0;
    seen["negative scale"] += p.scale < 0 ? 1 : 0;
    seen["few SMs"] += one.sm_count > 0 ? 1 : 0;
    seen["dispatched"] += one.kernel.empty() ? 1 : 0;
    seen["GPU reference"] += one.gpu_reference ? 1 : 0;
  }
  for (const Label& label : labels({})) {
    if (label.name.starts_with("init-style") || label.name.starts_with("load")) continue;
    if (label.name == "v_in_k" || label.name == "topk") continue;  // see the next test
    EXPECT_THAT(flags, testing::Contains(label.name));
  }
  EXPECT_THAT(inputs, testing::IsSupersetOf({"nf", "uf", "sharp", "outliers", "low", "high", "ramp",
                                             "edges", "masked-bias"}));
  EXPECT_EQ(kernels.size(), gpu_target().kernels.size() + 1);
  for (const auto& [kind, count] : seen) EXPECT_GE(count, kind == "edge" ? 250 : 25) << kind;
}

TEST(FuzzDraws, LatentFeaturesComeOnlyWhereAKernelTakesThem) {
  const auto counts = [](const Target& target) {
    std::array<int, 4> seen{};
    for (const Case& one : draw_cases(200, {}, {}, target)) {
      const Problem& p = one.problem;
      seen[0] += p.v_in_k ? 1 : 0;
      seen[1] += p.topk > 0 ? 1 : 0;
      seen[2] += p.fp8_latent ? 1 : 0;
      seen[3] += p.d > 256 ? 1 : 0;
    }
    return seen;
  };
  Target target = {.backend = cpu_backend(), .kernels = list_kernels(*cpu_backend())};
  EXPECT_THAT(counts(target), testing::Each(Ge(2)));
  for (fmha_kernel_info& kernel : target.kernels) {
    kernel.d = kernel.d_v = 256;
    kernel.feature_bits &= ~(FMHA_FEATURE_V_IN_K | FMHA_FEATURE_TOPK | FMHA_FEATURE_FP8_LATENT);
  }
  EXPECT_THAT(counts(target), testing::Each(0));
}

TEST(FuzzDraws, AQuarterHaveMoreTilesThanSmsWhateverTheTile) {
  int crowded = 0;
  for (const Case& one : draw_cases(400)) {
    const Problem& p = one.problem;
    std::int64_t tiles = 0;
    for (std::int64_t n = 0; n < p.b; ++n) {
      const std::int64_t queries = p.seqlens_q.empty() ? p.s : p.seqlens_q[n];
      const std::int64_t keys = p.seqlens_k.empty() ? p.s_k : p.seqlens_k[n];
      const bool forward = p.direction == Direction::kForward;
      if (queries * keys > 0)
        tiles += forward ? p.h * ((queries + 127) / 128) : p.h_k * ((keys + 127) / 128);
    }
    crowded += tiles > 132 ? 1 : 0;
  }
  EXPECT_GE(crowded, 100);
}

TEST(FuzzDraws, AFocusOnInferenceAndFp8ReachesTheirCorners) {
  std::map<std::string, int> seen;
  for (const Case& one : draw_cases(600, {}, parse_focus("inference,fp8"), cpu_target())) {
    const Problem& p = one.problem;
    ASSERT_EQ(why_invalid(p), std::nullopt) << problem_id(p);
    const std::int64_t queries = p.seqlens_q.empty() ? p.s : std::ranges::max(p.seqlens_q);
    const std::int64_t keys = p.seqlens_k.empty() ? p.s_k : std::ranges::max(p.seqlens_k);
    const bool decodes = queries <= 16 && keys > 64;
    ASSERT_TRUE(is_8_bit(p.prec) || !has_backward(p) || decodes) << problem_id(p);
    const auto see = [&](const std::string& kind, bool shows) { seen[kind] += shows ? 1 : 0; };
    see(to_text(p.prec) + " " + to_text(p.direction), true);
    see("no scales", !p.squant);
    see("saturation", p.range_k > 0 && p.range_k < 3);
    see("one query", decodes && queries == 1);
    see("several queries", decodes && queries > 8);
    see("ratio 7", decodes && p.h == 7 * p.h_k);
    see("empty splits", p.num_splits > keys / 16);
    see("pages of 1", p.page_block_size == 1);
    see("odd pages", p.page_block_size > 1 && p.page_block_size % 2 == 1);
    see("paged prefill", p.page_block_size > 0 && queries > 64);
    see("pages in slots", p.page_block_size > 0 && p.cache_batch_idx);
    see("ragged append", p.s_knew > 0 && !p.seqlens_k.empty());
    see("8-bit append", p.s_knew > 0 && is_8_bit(p.prec));
    see("partial halves", p.rotary_dim > 0 && p.rotary_dim < p.d && !p.rotary_interleaved);
    see("RoPE alone", p.rotary_dim > 0 && p.s_knew == 0);
    see("splits with a bias", p.num_splits > 1 && p.bias != Bias::kNone);
    see("append to an fp8 cache", p.kv_prec && p.s_knew > 0);
    see("scales by page", p.scaling == Scaling::kPage);
    see("scales by block", p.scaling == Scaling::kBlock);
    see("prefix that ends in a page",
        p.shared_prefix > 0 && p.shared_prefix % p.page_block_size > 0);
  }
  EXPECT_EQ(seen.size(), 19 + 3 + 3 * 2);  // 16-bit inputs and fp8fp32 are there only forward
  for (const auto& [kind, count] : seen) EXPECT_GE(count, 5) << kind;
}

TEST(FuzzDraws, EachMaskMeetsEachWayOfLayingOutKeys) {
  std::map<std::string, int> seen;
  for (const Case& one : draw_cases(500, {}, parse_focus("masks"), cpu_target())) {
    const Problem& p = one.problem;
    ASSERT_EQ(why_invalid(p), std::nullopt) << problem_id(p);
    const std::string kind = p.mask.sink_keys > 0 ? "sink keys" : to_text(p.mask).substr(0, 4);
    for (const auto& [with, shows] : {std::pair("packing", p.group_mode),
                                      {"GQA", p.h > p.h_k},
                                      {"pages", p.page_block_size > 0},
                                      {"splits", p.num_splits > 1},
                                      {"chunks", p.chunk > 0},
                                      {"dsinks", p.sink_grad}}) {
      seen[kind + " with " + with] += shows ? 1 : 0;
    }
  }
  EXPECT_EQ(seen.size(), 6 * 6);
  for (const auto& [kind, count] : seen) EXPECT_GE(count, 1) << kind;
}

TEST(FuzzDraws, LengthsFitAPinnedGridOrTree) {
  for (const Case& one : draw_cases(40, {{"mask", {"near:37:5", "tree:2"}}}, {}, cpu_target())) {
    EXPECT_EQ(why_invalid(one.problem), std::nullopt);
  }
}

TEST(FuzzDraws, EveryFeatureCanBeTheFocus) {
  for (const TraitInfo& info : all_traits()) {
    ASSERT_EQ(&info_of(info.trait), &info);
    for (const Case& one : draw_cases(8, {}, parse_focus(info.name), cpu_target())) {
      EXPECT_TRUE(traits_of(one.problem, one.sm_count).contains(info.trait))
          << info.name << ": " << problem_id(one.problem);
    }
  }
}

TEST(FuzzDraws, APinnedCacheFlagMakesEveryDrawAValidForwardOne) {
  for (const Case& one : draw_cases(40, {{"s_knew", {"90"}}, {"page_block_size", {"5"}}})) {
    EXPECT_EQ(why_invalid(one.problem), std::nullopt);
  }
}

TEST(FuzzDraws, TheCommandOfACaseMakesTheSameProblem) {
  for (const Case& one : draw_cases(100)) {
    std::vector<std::string> words = problem_arguments(one.problem);
    words.front().insert(0, "-direction=");
    const auto again = expand({}, cli::parse_arguments(words).flags, 1);
    EXPECT_TRUE(again.size() == 1 && again.front() == one.problem) << shell_command(words);
  }
}

TEST(FuzzDraws, PinnedFlagsHoldAndTheRestFitAroundThem) {
  std::set<std::int64_t> dims, kv_heads;
  const Pins pins = {{"h", {"6"}}, {"s", {"100"}}, {"d", {"72", "256"}}, {"direction", {"bwd"}}};
  for (const Case& one : draw_cases(100, pins)) {
    const Problem& p = one.problem;
    EXPECT_EQ(why_invalid(p), std::nullopt);
    EXPECT_TRUE(p.h == 6 && p.s == 100 && !p.group_mode && p.direction == Direction::kBackward);
    dims.insert(p.d);
    kv_heads.insert(p.h_k);
  }
  EXPECT_THAT(dims, testing::ElementsAre(72, 256));
  EXPECT_THAT(kv_heads, testing::ElementsAre(1, 2, 3, 6));
}

TEST(FuzzCampaign, ACaseIsTheSameWhateverBecameOfThoseBeforeIt) {
  const auto tenth_case = [](std::uint64_t seed, int refusals) {
    Campaign campaign(seed, {gpu_target()}, {});
    const Checker check = [&](const Case& one) {
      Result result;
      result.problem = one.problem;
      result.backend = one.backend->name;
      result.status = refusals-- > 0 ? Status::kUnsupported : Status::kPass;
      return result;
    };
    for (int n = 0; n < 9; ++n) campaign.next(check);
    return campaign.next(check)->subject.recipe;
  };
  EXPECT_EQ(tenth_case(1, 0), tenth_case(1, 5));
  EXPECT_NE(tenth_case(1, 0), tenth_case(2, 0));
}

TEST(FuzzShrink, StopsWhenItsEffortRunsOut) {
  int runs = 0;
  const Checker always_crashes = [&](const Case&) {
    ++runs;
    return Result{};
  };
  const Finding failure{
      0, make_case(gpu_target(), {{"b", "9"}, {"h", "9"}, {"s", "999"}, {"d", "64"}}, ""), {}};
  EXPECT_FALSE(shrink(failure, gpu_target(), {}, always_crashes, {.runs = 2}).minimal);
  EXPECT_EQ(runs, 2);
  const Shrunk full = shrink(failure, gpu_target(), {{"h", {"9"}}}, always_crashes);
  EXPECT_TRUE(full.minimal);
  EXPECT_EQ(problem_id(full.smallest.subject.problem), "fwd/b=1/h=9/s=0/d=8");
}

TEST(FuzzShrink, LowersTheCacheFlagsThatMatterAndDropsTheRest) {
  const Checker fails_past_a_page = [](const Case& one) {
    const Problem& p = one.problem;
    Result result;
    const bool fails = p.page_block_size > 2 && p.s_knew > p.page_block_size;
    result.status = fails ? Status::kFail : Status::kPass;
    return result;
  };
  const Recipe recipe = {{"b", "3"},
                         {"h", "14"},
                         {"h_k", "2"},
                         {"s", "4"},
                         {"s_k", "700"},
                         {"d", "64"},
                         {"prec", "fp8"},
                         {"range_k", "5"},
                         {"num_splits", "33"},
                         {"page_block_size", "48"},
                         {"cache_batch_idx", "1"},
                         {"s_knew", "90"},
                         {"rotary_dim", "64"},
                         {"rotary_interleaved", "0"}};
  const Case one = make_case(cpu_target(), recipe, "");
  const Shrunk shrunk =
      shrink({0, one, fails_past_a_page(one)}, cpu_target(), {}, fails_past_a_page);
  EXPECT_EQ(problem_id(shrunk.smallest.subject.problem),
            "fwd/b=1/h=1/s=0/s_k=4/d=8/page_block_size=3/s_knew=4");
}

TEST(FuzzShrink, LowersAMasksSizesAndKeepsAGridWhole) {
  const auto smallest = [](const char* mask, bool (*fails)(const Problem&)) {
    const Checker check = [&](const Case& one) {
      Result result;
      result.status = fails(one.problem) ? Status::kFail : Status::kPass;
      return result;
    };
    const Recipe recipe = {{"b", "2"},  {"h", "2"},     {"s", "5"},      {"s_k", "299"},
                           {"d", "16"}, {"mask", mask}, {"chunk", "90"}, {"init_sink", "1"}};
    const Case one = make_case(cpu_target(), recipe, "");
    return problem_id(
        shrink({0, one, check(one)}, cpu_target(), {}, check).smallest.subject.problem);
  };
  EXPECT_EQ(
      smallest("near:23:9",
               [](const Problem& p) { return p.mask.size > 13 && p.mask.inner > 3 && p.s_k > 50; }),
      "fwd/b=1/h=1/s=0/s_k=69/d=8/mask=near:23:5");
  EXPECT_EQ(
      smallest("b:40,7,30", [](const Problem& p) { return p.mask.sink_keys > 4 && p.chunk > 6; }),
      "fwd/b=1/h=1/s=0/d=8/mask=b:0,-1,5/chunk=7");
  EXPECT_EQ(smallest("blocks:64:0.3", [](const Problem& p) { return p.mask.size > 9; }),
            "fwd/b=1/h=1/s=0/d=8/mask=blocks:10:0");
}

TEST(Fuzz, CountsTheCasesOfEachFeature) {
  const Json file = fuzz("-backend=cpu -focus=pages -cases=12", 0);
  const Json& features = file.at("fuzz").at("backends").at("cpu").at("features");
  EXPECT_EQ(features.at("pages"), 12);
  EXPECT_EQ(features.at("deterministic"), 0);
  const auto appends = [](const Json& result) { return result.at("problem").at("s_knew") != 0; };
  EXPECT_EQ(features.at("append"), std::ranges::count_if(file.at("results"), appends));
}

TEST(Fuzz, FindsAPlantedFaultAndShrinksItToTheSmallestProblem) {
  const Json file = fuzz("-backend=odd_tile -direction=fwd -prec=fp16 -cases=60", 254);
  EXPECT_EQ(file.at("results").size(), 60);
  const Json& failure = file.at("fuzz").at("failures").at(0);
  EXPECT_EQ(run_unruly(arguments_of(failure.at("command")) + " -repeat=1").status, 254);
  const Outcome smallest =
      run_unruly(arguments_of(failure.at("shrunk").at("command")) + " -jsonfile=-");
  EXPECT_EQ(smallest.status, 254);
  EXPECT_EQ(Json::parse(smallest.out).at("results").at(0).at("id"), "fwd/b=1/h=1/s=41/s_k=65/d=8");
}

TEST(Fuzz, ShrinksACrashAndGoesOnAndShrinksOnlyTheFirstFew) {
  const Json summary = fuzz("-backend=fragile -direction=fwd -bias=a,n -cases=24", 254).at("fuzz");
  EXPECT_THAT(summary.at("backends").at("fragile").at("pass"), Ge(1));
  EXPECT_EQ(summary.at("cases"), 24);
  const Json& failures = summary.at("failures");
  EXPECT_EQ(failures.at(0).at("status"), "error");
  EXPECT_THAT(failures.at(0).at("shrunk").at("command").get<std::string>(),
              HasSubstr("fwd -b=1 -h=3 -s=0 -d=8 -bias=a -seed=11939 -backend=fragile"));
  EXPECT_EQ(run_unruly(arguments_of(failures.at(0).at("shrunk").at("command"))).status, 254);
  EXPECT_TRUE(failures.at(3).at("shrunk").is_null());
}

TEST(Fuzz, CountsOnlyJudgedCases) {
  const Json file = fuzz("-backend=picky -cases=24", 0);
  const Json& counts = file.at("fuzz").at("backends").at("picky");
  EXPECT_EQ(counts.at("pass"), 24);
  EXPECT_THAT(counts.at("refused"), Ge(1));
  EXPECT_THAT(counts.at("unjudged"), Ge(1));
  EXPECT_THAT(counts.at("crowded"), Ge(6));
  double largest = 0;
  for (const Json& result : file.at("results")) {
    for (const Json& check : result.at("validation"))
      largest = std::max<double>(largest, check.at("max_z"));
  }
  EXPECT_EQ(file.at("fuzz").at("largest").at("max_z").at("value"), largest);
}

TEST(Fuzz, EndsByTheClockOrWhenNothingCanRun) {
  EXPECT_THAT(fuzz("-backend=cpu -seconds=0.3", 0).at("fuzz").at("cases"), testing::Lt(1000));
  EXPECT_EQ(fuzz("-backend=library,cpu -cases=8", 254).at("fuzz").at("cases"), 8);
  EXPECT_EQ(fuzz("-backend=cpu -d=584", 254).at("fuzz").at("cases"), 0);
}

TEST(Fuzz, BadUsageNamesTheFlag) {
  for (const auto& [flags, message] : {std::pair{"-cases=0", "-cases=0"},
                                       {"-seconds=0", "-seconds=0"},
                                       {"-seed=1,2", "-seed=1,2"},
                                       {"-v=0", "-v=0"},
                                       {"-repeat=3", "-repeat does not apply"},
                                       {"-mask=x", "-mask=x"},
                                       {"-focus=fp8,paging", "'paging', which is no feature"},
                                       {"-focus=fp8 -prec=bf16", "no case for -focus=fp8"},
                                       {"-focus=pages -direction=bwd", "-page_block_size="},
                                       {"-h=8 -h_k=3", "-h_k=3 does not divide"},
                                       {"-jsonfile=/", "-jsonfile=/"}}) {
    const Outcome outcome = run_program(std::string("fuzz -backend=cpu ") + flags);
    EXPECT_EQ(outcome.status, 255) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

}  // namespace
}  // namespace fmha::test
