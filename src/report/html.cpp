// The data of the page. All that is drawn from it is the work of the scripts in page/.
#include <cmath>
#include <ostream>

#include "problem/flags.hpp"
#include "report/figures.hpp"
#include "report/json.hpp"
#include "report/page.hpp"
#include "report/writer.hpp"
#include "results/table.hpp"
#include "validate/judge.hpp"

namespace fmha::reports {
namespace {

Json if_any(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json if_any(double value) { return value > 0 ? Json(value) : Json(); }

Json check_json(const TensorCheck& check) {
  return {{"name", check.name},  {"maxAbs", check.max_abs}, {"maxZ", check.max_z},
          {"rmsZ", check.rms_z}, {"gain", check.gain},      {"min", check.min},
          {"max", check.max},    {"finite", check.finite},  {"passed", check.passed}};
}

Json time_json(const Timing& time) {
  return {{"median", time.median},          {"low", time.ci95[0]}, {"high", time.ci95[1]},
          {"samples", time.samples.size()}, {"host", time.host},   {"wall", time.wall}};
}

Json result_json(const SavedResult& result) {
  Json checks = Json::array();
  for (const TensorCheck& check : result.checks) checks.push_back(check_json(check));
  const Telemetry& gpu = result.telemetry;
  return {{"parts", parts_of_id(result.id)},
          {"backend", result.backend},
          {"kernel", result.kernel},
          {"status", to_text(result.status)},
          {"message", if_any(result.message)},
          {"command", result.command},
          {"races", races(result)},
          {"time", result.timing ? time_json(*result.timing) : Json()},
          {"tflops", result.tflops},
          {"gbps", result.gbps},
          {"share", result.share_of_limit.value_or(NAN)},
          {"workspace", if_any(static_cast<double>(result.workspace_bytes))},
          {"sharedMemory", if_any(result.shared_memory_bytes)},
          {"registers", if_any(result.registers)},
          {"clock", gpu.sm_clock_mhz.value_or(NAN)},
          {"power", gpu.power_watts.value_or(NAN)},
          {"throttle", gpu.throttle_reasons ? Json(*gpu.throttle_reasons) : Json()},
          {"checks", checks}};
}

Json run_json(const SavedRun& run, std::size_t setup) {
  const RunRecord& record = run.record;
  Json backends = Json::array();
  for (const auto& [name, version] : record.backends) {
    backends.push_back(Json{{"name", name}, {"version", version}});
  }
  return {{"path", run.path},
          {"setup", setup},
          {"date", record.date},
          {"version", record.version},
          {"commit", record.commit},
          {"command", run.command},
          {"deviceName", record.device.name},
          {"device", describe(record.device)},
          {"peakTflops", if_any(record.device.peak_tflops)},
          {"peakGbps", if_any(record.device.peak_gbps)},
          {"timing", record.method.timed ? Json(describe(record.method)) : Json()},
          {"backends", backends},
          {"byKernel", record.by_kernel},
          {"allclose", record.check.rtol || record.check.atol},
          {"notes", record.notes}};
}

// What a flag is where an id leaves it out.
Json defaults_json() {
  Json defaults;
  for (const ProblemFlag& flag : problem_flags()) {
    defaults[std::string(flag.info.name)] = flag.info.fallback;
  }
  return defaults;
}

class HtmlWriter : public Writer {
 public:
  explicit HtmlWriter(std::ostream& out) : out_(out) {
    out_ << page_head() << "{\"defaults\":" << json_text(defaults_json())
         << ",\"limits\":" << json_text({{"maxZ", kMaxZ}, {"rmsZ", kMaxRmsZ}}) << ",\"runs\":[";
  }

  void begin_run(const SavedRun& run) override {
    if (!setups_.empty()) out_ << ',';
    out_ << "\n{\"about\":" << json_text(run_json(run, setup_of(run))) << ",\"results\":[";
    gap_ = "\n";
  }

  void add(std::span<const SavedResult> results) override {
    for (const SavedResult& result : results) {
      out_ << gap_ << json_text(result_json(result));
      gap_ = ",\n";
    }
  }

  void end_run(bool complete) override { out_ << "],\"complete\":" << json_text(complete) << '}'; }

  void finish() override { out_ << "]}\n</script>\n</body>\n</html>\n"; }

 private:
  // Runs have the same setup when their times can be set side by side.
  std::size_t setup_of(const SavedRun& run) {
    for (std::size_t i = 0; i < setups_.size(); ++i) {
      const SavedRun& other = setups_[i];
      if (why_devices_differ(other, run).empty() && why_methods_differ(other, run).empty())
        return i;
    }
    setups_.push_back(run);
    return setups_.size() - 1;
  }

  std::ostream& out_;
  std::vector<SavedRun> setups_;  // the first run of each
  const char* gap_ = "";          // before the next result
};

}  // namespace

std::unique_ptr<Writer> html_writer(std::ostream& out) { return std::make_unique<HtmlWriter>(out); }

}  // namespace fmha::reports
