// `list`: the kernels and suites of this build.
#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "cli/commands.hpp"
#include "cli/errors.hpp"
#include "cli/selection.hpp"
#include "cli/sweep.hpp"
#include "problem/text.hpp"
#include "results/layout.hpp"
#include "run/kernel_filter.hpp"

namespace fmha::cli {
namespace {

bool is_named(const fmha_backend& backend, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& given) {
    const std::string name = lower_case(given);
    return name == "auto" || name == "all" || name == lower_case(backend.name);
  });
}

std::string kernel_table(const fmha_backend& backend, const std::optional<std::string>& filter) {
  std::vector<Cells> rows;
  for (const fmha_kernel_info& kernel : matching_kernels(backend, filter.value_or(""))) {
    rows.push_back({kernel.name, kernel.architecture,
                    kernel.direction == FMHA_FORWARD ? "fwd" : "bwd",
                    kernel.input_type == FMHA_FP16 ? "fp16" : "bf16",
                    fmt::format("{}/{}", kernel.d, kernel.d_v),
                    fmt::format("{}x{}", kernel.tile_rows, kernel.tile_keys), kernel.features});
  }
  std::string title = fmt::format("{}: {}\n", backend.name, counted(rows.size(), "kernel"));
  if (rows.empty()) return title;
  return title + format_table({{"kernel", Align::kLeft},
                               {"arch", Align::kLeft},
                               {"dir", Align::kLeft},
                               {"prec", Align::kLeft},
                               {"d/d_v"},
                               {"tile"},
                               {"features", Align::kLeft}},
                              rows);
}

std::string suite_table() {
  std::vector<Cells> rows;
  for (const BuiltInSuite& entry : built_in_suites()) {
    const std::string name(entry.name);
    const Suite suite = load_suite(name);
    rows.push_back({name, std::to_string(expand(suite, {}, 1).size()), suite.description});
  }
  return format_table({{"suite", Align::kLeft}, {"cases"}, {"description", Align::kLeft}}, rows);
}

}  // namespace

int list(const Invocation& call) {
  const Settings settings = read_settings(call.flags);
  check_backend_names(settings.backends, call.backends);
  for (const fmha_backend* backend : call.backends) {
    if (!is_named(*backend, settings.backends)) continue;
    call.console.out << kernel_table(*backend, settings.run.kernel_filter) << '\n';
  }
  call.console.out << suite_table();
  return kExitSuccess;
}

}  // namespace fmha::cli
