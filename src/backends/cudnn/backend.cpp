// The cudnn backend behind the C interface.
#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <memory>
#include <string>

#include "backends/cudnn/graph.hpp"
#include "backends/cudnn/library.hpp"
#include "backends/cudnn/support.hpp"
#include "backends/registry.hpp"
#include "fmha/boundary.hpp"

namespace fmha::cudnn {
namespace {

using backends::guarded;
using backends::Unavailable;

std::string library_version() { return version_text(library_version_number()); }

struct Plan {
  explicit Plan(const fmha_problem& problem)
      : graph(problem), name(fmt::format("cudnn_{}_{}", library_version(), graph.engine_name())) {
    if (problem.direction == FMHA_BACKWARD && backends::is_fp8(problem.input_type)) {
      name += "_8_bit_gradients";
    }
  }

  Graph graph;
  std::string name;
};

std::string library_name() { return "cuDNN " + library_version(); }

// The front end builds the graphs of the older of the library and the headers.
std::string note() {
  if (library_version_number() / 100 <= header_version_number() / 100) return library_name();
  return fmt::format("{}, given the graphs of {}; for its own, build with its headers",
                     library_name(), version_text(header_version_number()));
}

// Throws Unavailable without the library or a GPU for it.
Platform require_platform() {
  const std::string library = library_name();
  int device = 0;
  int major = 0;
  cudaError_t error = cudaGetDevice(&device);
  if (error == cudaSuccess) {
    error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  }
  if (error != cudaSuccess) {
    throw Unavailable(
        fmt::format("{} has no GPU to run on: {}", library, cudaGetErrorString(error)));
  }
  if (major < 8) throw Unavailable(fmt::format("{} has attention for sm_80 and newer", library));
  return {library_version_number(), major};
}

fmha_status probe(fmha_message* message) {
  return guarded(message, [&] {
    require_platform();
    backends::report(FMHA_OK, note().c_str(), message);
  });
}

fmha_status prepare(const fmha_problem* problem, const fmha_options* options, fmha_plan** plan,
                    fmha_plan_info* info, fmha_message* message) {
  return guarded(message, [&] {
    check_support(*problem, options != nullptr ? *options : fmha_options{}, require_platform());
    auto made = std::make_unique<Plan>(*problem);
    info->kernel = made->name.c_str();
    info->workspace_bytes = made->graph.workspace_bytes();
    info->own_dropout = problem->drop_256ths > 0 ? 1 : 0;
    *plan = reinterpret_cast<fmha_plan*>(made.release());
  });
}

fmha_status run(fmha_plan* plan, const fmha_buffers* buffers, void* stream, fmha_message* message) {
  return guarded(message, [&] { reinterpret_cast<Plan*>(plan)->graph.enqueue(*buffers, stream); });
}

void release(fmha_plan* plan) { delete reinterpret_cast<Plan*>(plan); }

}  // namespace
}  // namespace fmha::cudnn

const fmha_backend* fmha::cudnn_backend() {
  static constexpr fmha_backend kBackend = [] {
    fmha_backend backend = backends::blank_backend("cudnn", FMHA_DEVICE_MEMORY);
    backend.probe = cudnn::probe;
    backend.prepare = cudnn::prepare;
    backend.run = cudnn::run;
    backend.release = cudnn::release;
    return backend;
  }();
  return &kBackend;
}
