#include "cli/printer.hpp"

#include <algorithm>
#include <cstring>
#include <ostream>

#include "backends/registry.hpp"
#include "results/ck.hpp"
#include "results/remarks.hpp"

namespace fmha::cli {
namespace {

TableOptions table_options(const Settings& settings, const Backends& backends) {
  TableOptions options{
      .show_kernel = settings.kname || settings.verbose || settings.run.kernel_filter,
      .verbose = settings.verbose,
      .columns = settings.columns};
  for (const fmha_backend* backend : backends) {
    for (const fmha_kernel_info& kernel : list_kernels(*backend)) {
      options.kernel_width = std::max(options.kernel_width, std::strlen(kernel.name));
    }
  }
  return options;
}

}  // namespace

Printer::Printer(const Job& job, const Backends& backends, const RunRecord& run,
                 const Console& console)
    : run_(run),
      options_(table_options(job.settings, backends)),
      table_(run, job.problems, options_),
      out_(job.settings.jsonfile == "-" ? console.err : console.out),
      err_(console.err) {
  if (run_.format == Format::kTable) {
    out_ << table_.head() << std::flush;
    return;
  }
  for (const std::string& note : run_.notes) err_ << wrap("note: ", note);
  writer_ = reports::make_writer(run_.format, out_);
  if (!writer_) return;
  saved_ = as_saved(run_);
  writer_->begin_run(saved_);
}

void Printer::print(const std::vector<Result>& results) {
  if (run_.format == Format::kTable) {
    out_ << table_.rows(results) << std::flush;
    return;
  }
  if (writer_) {
    std::vector<SavedResult> saved;
    saved.reserve(results.size());
    for (const Result& result : results) saved.push_back(as_saved(run_, result));
    writer_->add(saved);
  }
  for (const Result& result : results) {
    if (!writer_) out_ << ck::line(result, ck_kernel(result));
    out_.flush();
    err_ << remarks(run_, result, options_.verbose);
  }
}

void Printer::finish(const Summary& summary, bool complete) {
  if (run_.format == Format::kTable) out_ << '\n' << summary.text() << std::flush;
  if (!writer_) return;
  writer_->end_run(complete);
  writer_->finish();
  out_.flush();
  err_ << summary.text();
}

// The line has no other place that could tell backends apart.
std::string Printer::ck_kernel(const Result& result) const {
  std::string kernel = options_.show_kernel ? result.kernel : "";
  if (run_.backends.size() == 1) return kernel;
  return result.backend + (kernel.empty() ? "" : "/" + kernel);
}

}  // namespace fmha::cli
