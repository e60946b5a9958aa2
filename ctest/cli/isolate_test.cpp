#include <fcntl.h>
#include <gmock/gmock.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "backends/registry.hpp"
#include "isolate/watchdog.hpp"
#include "isolate/wire.hpp"
#include "unruly.hpp"

namespace fmha::test {
namespace {

using Json = nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kSmall = "fwd -b=1 -h=1 -d=8 -warmup=0 -repeat=2 ";

Json results_of(const std::string& arguments, int status = 254) {
  const Outcome outcome = run_unruly(kSmall + arguments + " -jsonfile=-");
  EXPECT_EQ(outcome.status, status) << outcome.err;
  return Json::parse(outcome.out).at("results");
}

std::vector<std::string> each(const Json& results, const char* key) {
  std::vector<std::string> values;
  for (const Json& result : results) values.push_back(result.at(key));
  return values;
}

TEST(Isolation, ADeathIsItsBackendsErrorAndAllElseGoesOn) {
  const struct {
    std::string backend;
    const char* cause;
  } deaths[] = {{"crash", "Segmentation fault"},         {"abort", "Aborted"},
                {"exit", "exited with status 0"},        {"crash_plan", "Segmentation fault"},
                {"crash_release", "Segmentation fault"}, {"hang", "within -timeout=1 s"}};
  for (const auto& [backend, cause] : deaths) {
    const char* const limit = backend == "hang" ? " -timeout=1" : "";
    const Json results = results_of(
        std::string("-s=13,14 -backend=cpu,").append(backend).append(",twin").append(limit));
    EXPECT_THAT(each(results, "status"),
                ElementsAre("pass", "error", "pass", "pass", "pass", "pass"))
        << backend;
    EXPECT_EQ(results.at(1).at("backend"), backend);
    EXPECT_THAT(each(results, "message").at(1), HasSubstr(cause));
  }
}

TEST(Isolation, TwoCulpritsOfOneProblemAreBothNamedWithTheirKernel) {
  const Json results = results_of("-s=13 -isolate -backend=crash,cpu,abort");
  EXPECT_THAT(each(results, "status"), ElementsAre("error", "pass", "error"));
  EXPECT_THAT(each(results, "kernel"), testing::Each("cpu_fwd_fp16"));
}

TEST(Isolation, TheOtherKernelsOfACulpritsBackendStillRun) {
  const Json results = results_of("-s=13 -isolate -backend=family -kernel-filter=.");
  EXPECT_THAT(each(results, "kernel"), ElementsAre("second", "first", "third"));
  EXPECT_THAT(each(results, "status"), ElementsAre("error", "pass", "pass"));
  EXPECT_THAT(each(results_of("-s=13 -isolate -backend=family -kernel-filter=second"), "status"),
              ElementsAre("error"));
}

TEST(Isolation, HealthyCasesShareAWorkerWhoseChatterStaysOutOfTheResults) {
  const auto processes = each(results_of("-s=11,12,13,14 -backend=chatty,crash"), "report");
  EXPECT_NE(processes.at(0), std::to_string(getpid()));
  EXPECT_EQ(processes.at(2), processes.at(0));
  EXPECT_NE(processes.at(4), processes.at(0));
  EXPECT_EQ(processes.at(6), processes.at(4));
}

TEST(Isolation, IsTheDefaultOnlyForSeveralProblemsOrATimeout) {
  const auto is_isolated = [](const std::string& flags) {
    return results_of("-backend=chatty " + flags, 0).at(0).at("report") != std::to_string(getpid());
  };
  EXPECT_FALSE(is_isolated("-s=9 -direction=both"));
  EXPECT_FALSE(is_isolated("-s=9,10 -isolate=0"));
  EXPECT_TRUE(is_isolated("-s=9,10"));
  EXPECT_TRUE(is_isolated("-s=9 -timeout=60"));
}

TEST(Isolation, ATimeoutAddsUpABackendsTurnsAndChargesNoneToItsPeers) {
  const Json results = results_of("-s=9 -backend=cpu,slow -repeat=200 -timeout=1");
  EXPECT_THAT(each(results, "status"), ElementsAre("pass", "error"));
}

TEST(Isolation, StressFailsAKernelThatCrashesAndGoesOn) {
  const Outcome outcome =
      run_unruly("stress -backend=cpu,fragile,odd_tile -kernel-filter=bwd_fp16");
  EXPECT_EQ(lines_of(outcome.out).back(), "2 PASS, 1 FAIL, 0 SKIP");
  EXPECT_THAT(outcome.out, HasSubstr("Segmentation fault"));
}

TEST(Isolation, BadValuesNameTheFlagAndTheWayOut) {
  for (const auto& [flags, message] : {std::pair{"-timeout=-1", "-timeout=-1 is out of range"},
                                       {"-timeout=5 -isolate=0", "leave out -isolate=0"},
                                       {"-isolate=maybe", "-isolate=maybe"},
                                       {"-sustained=1e9", "-sustained=1e9 is out of range"},
                                       {"-cases=5", "-cases applies only to fuzz"},
                                       {"--worker", "unknown flag -worker"}}) {
    const Outcome outcome = run_program(flags);
    EXPECT_EQ(outcome.status, 255) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

TEST(Watchdog, ByDefaultCatchesAHungKernelSoonAndNeverTheReference) {
  isolate::Order order;
  order.problem.s = order.problem.s_k = 100;
  const isolate::Backends backends = {fmha_native_backend()};
  isolate::Watchdog watchdog(std::nullopt, order, backends);
  watchdog.begin_stage("reference");
  watchdog.charge(1e6);
  EXPECT_FALSE(watchdog.complaint());
  watchdog.begin_turn({"native", ""});  // it may be compiling
  watchdog.charge(60);
  EXPECT_FALSE(watchdog.complaint());
  for (int turn = 0; turn < 5; ++turn) {
    watchdog.begin_turn({"native", "kernel"});
    watchdog.charge(15);
    EXPECT_FALSE(watchdog.complaint());
  }
  watchdog.charge(15);
  EXPECT_TRUE(watchdog.complaint());
}

TEST(Watchdog, ChargesNobodyForAKernelsFirstUse) {
  const isolate::Order order;
  const isolate::Backends backends = {fmha_native_backend()};
  isolate::Watchdog watchdog(1.0, order, backends);
  watchdog.begin_turn({"native", ""});
  watchdog.begin_stage(isolate::kCompilingStage);
  watchdog.charge(1e3);
  watchdog.begin_stage("plan");
  EXPECT_FALSE(watchdog.complaint());
  watchdog.charge(2);
  EXPECT_TRUE(watchdog.complaint());
}

TEST(Watchdog, TheDefaultLeavesRoomForLongWork) {
  Problem problem;
  problem.direction = Direction::kBackward;
  problem.b = 1;
  problem.h = 16;
  problem.s = problem.s_k = 131072;
  RunOptions options;
  const auto seconds_at = [&](double flops_per_second) {
    return 8 * flop_count(problem) / flops_per_second;
  };
  EXPECT_GT(isolate::default_timeout(*fmha_native_backend(), problem, options), seconds_at(1e13));
  EXPECT_GT(isolate::default_timeout(*cpu_backend(), problem, options), seconds_at(5e9));
  EXPECT_GT(isolate::default_timeout(*fmha_emu64_backend(), problem, options), seconds_at(1e8));
  options.sm_count = 1;
  EXPECT_GT(isolate::default_timeout(*fmha_native_backend(), problem, options), seconds_at(1e11));
}

TEST(Wire, CarriesEveryFieldOfAStructThatItHasNeverSeen) {
  struct Inner {
    std::optional<std::vector<std::string>> words;
    std::array<double, 2> pair;
    bool operator==(const Inner&) const = default;
  };
  struct Outer {
    Status status;
    std::vector<Inner> list;
    std::optional<int> repeat = 20;
    Problem problem;
    bool operator==(const Outer&) const = default;
  };
  Outer sent{
      Status::kInvalid, {{{{"a", std::string(3, '\0')}}, {1, HUGE_VAL}}, {}}, std::nullopt, {}};
  sent.problem.given.s_kpad = {3, 4};
  sent.problem.load = "last";
  const std::string bytes = isolate::to_wire(sent);
  EXPECT_TRUE(isolate::from_wire<Outer>(bytes) == sent);
  EXPECT_THROW(isolate::from_wire<Outer>(bytes.substr(0, bytes.size() - 1)), std::runtime_error);
}

TEST(Wire, CarriesAStructOfAHundredFields) {
  struct Wide {
    int a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, b0, b1, b2, b3, b4, b5, b6, b7, b8, b9, c0, c1, c2,
        c3, c4, c5, c6, c7, c8, c9, d0, d1, d2, d3, d4, d5, d6, d7, d8, d9, e0, e1, e2, e3, e4, e5,
        e6, e7, e8, e9, f0, f1, f2, f3, f4, f5, f6, f7, f8, f9, g0, g1, g2, g3, g4, g5, g6, g7, g8,
        g9, h0, h1, h2, h3, h4, h5, h6, h7, h8, h9, i0, i1, i2, i3, i4, i5, i6, i7, i8, i9, j0, j1,
        j2, j3, j4, j5, j6, j7, j8, j9;
  };
  Wide sent{};
  sent.a0 = 1;
  sent.j9 = 2;
  const std::string bytes = isolate::to_wire(sent);
  EXPECT_EQ(bytes.size(), 100 * sizeof(int));
  EXPECT_EQ(isolate::from_wire<Wide>(bytes).a0, 1);
  EXPECT_EQ(isolate::from_wire<Wide>(bytes).j9, 2);
}

// The program in a process group of its own, stopped in a hang after two finished cases.
class Stopping : public testing::Test {
 protected:
  void start(const std::string& flags) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);  // an orphaned worker becomes this process's child
    std::vector<std::string> command =
        command_of(kSmall + flags + " -backend=hang -s=11,12,13,14 -jsonfile=run.json");
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(),
                           [](std::string& word) { return word.data(); });
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "out", O_WRONLY | O_CREAT | O_TRUNC,
                                     0600);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const int error =
        posix_spawn(&pid_, "/proc/self/exe", &files, &attributes, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    ASSERT_EQ(error, 0);
    for (int tick = 0; tick < 3000 && lines_of(read_text("run.json.journal")).size() < 3; ++tick) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }

  static int fatal_signal_of(pid_t process) {
    int status = 0;
    return waitpid(process, &status, 0) > 0 && WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  }

  ScratchDirectory scratch_;
  pid_t pid_ = 0;
};

TEST_F(Stopping, CtrlCAndSigtermKeepWhatHasFinishedAndLeaveNoWorker) {
  for (const char* flags : {"-isolate=1", "-isolate=0"}) {
    for (const int signal : {SIGINT, SIGTERM}) {
      ASSERT_NO_FATAL_FAILURE(start(flags));
      kill(signal == SIGINT ? -pid_ : pid_, signal);  // a terminal signals the whole group
      EXPECT_EQ(fatal_signal_of(pid_), signal);
      EXPECT_EQ(waitpid(-pid_, nullptr, WNOHANG), -1);
      EXPECT_THAT(scratch_.files(), ElementsAre("out", "run.json"));
      const Json file = Json::parse(read_text("run.json"));
      EXPECT_EQ(file.at("complete"), false);
      EXPECT_THAT(each(file.at("results"), "status"), ElementsAre("pass", "pass"));
      EXPECT_EQ(lines_of(read_text("out")).back(), "2 pass");
    }
  }
}

TEST_F(Stopping, AKillTakesTheWorkerAlongAndLeavesTheJournal) {
  ASSERT_NO_FATAL_FAILURE(start("-isolate=1"));
  kill(pid_, SIGKILL);
  EXPECT_EQ(fatal_signal_of(pid_), SIGKILL);
  EXPECT_EQ(fatal_signal_of(-pid_), SIGKILL);
  EXPECT_EQ(Json::parse(read_text("run.json")).at("complete"), false);
  const std::vector<std::string> journal = lines_of(read_text("run.json.journal"));
  ASSERT_EQ(journal.size(), 3);
  EXPECT_EQ(Json::parse(journal[2]).at("id"), "fwd/b=1/h=1/s=12/d=8");
}

}  // namespace
}  // namespace fmha::test
