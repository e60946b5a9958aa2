#include "results/json.hpp"

#include <nlohmann/json.hpp>

#include "problem/flags.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchemaVersion = 1;
constexpr std::int64_t kMostListedLengths = 1 << 20;

// Commands and backends' messages may hold bytes that are not UTF-8.
std::string one_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// A count, as an integer wherever it fits in one.
Json count(double value) {
  return value < 0x1p63 ? Json(static_cast<std::int64_t>(value)) : Json(value);
}

Json lengths(std::int64_t batch, std::int64_t length) {
  return std::vector(static_cast<std::size_t>(batch <= kMostListedLengths ? batch : 0), length);
}

Json problem_json(const Problem& problem) {
  Json json = {{"direction", to_text(problem.direction)}};
  for (const ProblemFlag& flag : problem_flags()) {
    std::visit([&](const auto& value) { json[std::string(flag.info.name)] = value; },
               flag.get(problem));
  }
  json["seqlens_q"] = lengths(problem.b, problem.s);
  json["seqlens_k"] = lengths(problem.b, problem.s_k);
  return json;
}

Json timing_json(const Timing& timing) {
  return {{"median", timing.median}, {"mean", timing.mean}, {"min", timing.min},
          {"max", timing.max},       {"ci95", timing.ci95}, {"samples", timing.samples}};
}

Json checks_json(const std::vector<TensorCheck>& checks) {
  Json json = Json::object();
  for (const TensorCheck& check : checks) {
    json[check.name] = {{"max_abs", check.max_abs}, {"max_z", check.max_z},  {"rms_z", check.rms_z},
                        {"gain", check.gain},       {"min", check.min},      {"max", check.max},
                        {"finite", check.finite},   {"passed", check.passed}};
  }
  return json;
}

}  // namespace

std::string run_json(const RunRecord& run) {
  Json backends = Json::array();
  for (const BackendRecord& backend : run.backends) {
    backends.push_back({{"name", backend.name}, {"version", backend.version}});
  }
  const DeviceFacts& device = run.device;
  const Method& method = run.method;
  return one_line({{"schema_version", kSchemaVersion},
                   {"tool",
                    {{"version", run.version},
                     {"commit", run.commit},
                     {"command", shell_command(run.command)},
                     {"date", run.date}}},
                   {"device",
                    {{"name", device.name},
                     {"arch", device.arch},
                     {"driver", device.driver},
                     {"runtime", device.runtime},
                     {"processors", device.processors},
                     {"clock_mhz", device.clock_mhz},
                     {"memory_bytes", device.memory_bytes},
                     {"l2_bytes", device.l2_bytes}}},
                   {"backends", backends},
                   {"method",
                    {{"timer", method.timer},
                     {"cache", method.cold_cache ? "cold" : "warm"},
                     {"warmup", method.warmup},
                     {"repeat", method.repeat ? Json(*method.repeat) : Json("auto")}}},
                   {"notes", run.notes}});
}

std::string result_json(const RunRecord& run, const Result& result) {
  const Problem& problem = result.problem;
  const std::optional<Timing>& timing = result.timing;
  return one_line({{"id", problem_id(problem)},
                   {"command", shell_command(rerun_command(run, result))},
                   {"direction", to_text(problem.direction)},
                   {"backend", result.backend},
                   {"kernel", result.kernel},
                   {"problem", problem_json(problem)},
                   {"status", to_text(result.status)},
                   {"message", result.message},
                   {"flops", count(flop_count(problem))},
                   {"bytes", count(byte_count(problem))},
                   {"tflops", tflops(result)},
                   {"gbps", gbps(result)},
                   {"workspace_bytes", result.workspace_bytes},
                   {"shared_memory_bytes", result.shared_memory_bytes},
                   {"registers", result.registers},
                   {"time_ms", timing ? timing_json(*timing) : Json()},
                   {"host_ms", timing ? Json(timing->host) : Json()},
                   {"wall_ms", timing ? Json(timing->wall) : Json()},
                   {"reference", result.reference},
                   {"check_seconds", result.check_seconds},
                   {"validation", checks_json(result.checks)}});
}

}  // namespace fmha
