// Google Benchmark's JSON. A run is one repetition: samples of one process lie closer together than
// processes do, so a test on them would find changes that are not there.
#include <fmt/core.h>

#include <cmath>
#include <map>
#include <ostream>

#include "measure/statistics.hpp"
#include "report/figures.hpp"
#include "report/json.hpp"
#include "report/writer.hpp"
#include "results/table.hpp"

namespace fmha::reports {
namespace {

constexpr double kNsPerMs = 1e6;  // compare.py prints no decimals

struct Repetition {
  std::size_t iterations;
  double real_ns, cpu_ns;
  std::string kernel;
};

struct Benchmark {
  std::string name;
  double flops, bytes;
  std::vector<Repetition> repetitions = {};
};

Repetition median_of(const std::vector<Repetition>& repetitions) {
  std::vector<double> real, cpu;
  for (const Repetition& repetition : repetitions) {
    real.push_back(repetition.real_ns);
    cpu.push_back(repetition.cpu_ns);
  }
  return {repetitions.size(), summarise(real).median, summarise(cpu).median,
          repetitions.back().kernel};
}

// `index` is empty for the median of all repetitions.
Json entry(const Benchmark& benchmark, std::size_t family, std::optional<std::size_t> index) {
  const auto& [iterations, real_ns, cpu_ns, kernel] =
      index ? benchmark.repetitions[*index] : median_of(benchmark.repetitions);
  return {{"name", benchmark.name + (index ? "" : "_median")},
          {"family_index", family},
          {"per_family_instance_index", 0},
          {"run_name", benchmark.name},
          {"run_type", index ? "iteration" : "aggregate"},
          {"repetitions", benchmark.repetitions.size()},
          {"repetition_index", index ? Json(*index) : Json()},
          {"threads", 1},
          {"aggregate_name", index ? Json() : Json("median")},
          {"aggregate_unit", index ? Json() : Json("time")},
          {"iterations", iterations},
          {"real_time", real_ns},
          {"cpu_time", cpu_ns},
          {"time_unit", "ns"},
          {"bytes_per_second", benchmark.bytes / real_ns * 1e9},
          {"tflops", benchmark.flops / real_ns / 1e3},
          {"label", kernel}};
}

Json context_of(const RunRecord& run) {
  return {{"date", run.date},
          {"executable", "fmha_bench"},
          {"num_cpus", run.device.processors},
          {"mhz_per_cpu", std::lround(run.device.clock_mhz)},
          {"caches", Json::array()},
          {"json_schema_version", 1},
          {"version", run.version},
          {"commit", run.commit},
          {"device", describe(run.device)},
          {"timing", run.method.timed ? Json(describe(run.method)) : Json()}};
}

std::string one_to_a_line(const std::vector<Json>& elements) {
  std::string text;
  for (const Json& element : elements) text += (text.empty() ? "\n" : ",\n") + json_text(element);
  return '[' + text + ']';
}

class GbenchWriter : public Writer {
 public:
  explicit GbenchWriter(std::ostream& out) : out_(out) {}

  void begin_run(const SavedRun& run) override {
    run_ = &run;
    if (!first_) first_ = run;
    std::string why = why_devices_differ(*first_, run);
    if (why.empty()) why = why_methods_differ(*first_, run);
    if (why.empty()) return;
    throw BadResultFile(fmt::format(
        "-format=gbench takes its files as repetitions, but {}; convert each by itself", why));
  }

  void add(std::span<const SavedResult> results) override {
    for (const SavedResult& result : results) {
      const CaseKey key = key_of(run_->record, result);
      const std::string name =
          fmt::format("{}/{}{}{}", key.backend, key.id, key.kernel.empty() ? "" : "/", key.kernel);
      if (races(result)) {
        add_repetition(name, result);
      } else {
        // Google Benchmark's readers ignore "error_occurred", and would take a failure for a gain.
        left_out_.push_back(
            Json{{"name", name}, {"status", to_text(result.status)}, {"message", result.message}});
      }
    }
  }

  void finish() override {
    std::vector<Json> entries;
    for (std::size_t family = 0; family < benchmarks_.size(); ++family) {
      const Benchmark& benchmark = benchmarks_[family];
      const std::size_t count = benchmark.repetitions.size();
      for (std::size_t i = 0; i < count; ++i) entries.push_back(entry(benchmark, family, i));
      if (count > 1) entries.push_back(entry(benchmark, family, std::nullopt));
    }
    out_ << "{\"context\":" << json_text(context_of(first_->record))
         << ",\n\"benchmarks\":" << one_to_a_line(entries)
         << ",\n\"left_out\":" << one_to_a_line(left_out_) << "}\n";
  }

 private:
  void add_repetition(const std::string& name, const SavedResult& result) {
    const auto [place, is_new] = places_.try_emplace(name, benchmarks_.size());
    if (is_new) benchmarks_.push_back({name, result.flops, result.bytes});
    const Timing& time = *result.timing;
    benchmarks_[place->second].repetitions.push_back(
        {std::max<std::size_t>(time.samples.size(), 1), time.median * kNsPerMs,
         std::fmax(time.host, 0) * kNsPerMs, result.kernel});
  }

  std::ostream& out_;
  const SavedRun* run_ = nullptr;
  std::optional<SavedRun> first_;
  std::vector<Benchmark> benchmarks_;
  std::map<std::string, std::size_t> places_;  // in benchmarks_, by name
  std::vector<Json> left_out_;
};

}  // namespace

std::unique_ptr<Writer> gbench_writer(std::ostream& out) {
  return std::make_unique<GbenchWriter>(out);
}

}  // namespace fmha::reports
