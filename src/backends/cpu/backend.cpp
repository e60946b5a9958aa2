// The cpu backend behind the C interface.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string_view>
#include <utility>

#include "backends/cpu/cache.hpp"
#include "backends/cpu/mask.hpp"
#include "backends/cpu/pass.hpp"
#include "backends/cpu/scorer.hpp"
#include "backends/registry.hpp"
#include "fmha/boundary.hpp"
#include "variant/features.hpp"

namespace fmha::cpu {
namespace {

using backends::guarded;
using backends::Unsupported;

constexpr std::int32_t kMaxHeadDim = 576, kMaxValueDim = 512;
constexpr double kMaxRows = 0x1p48;  // keeps every count of elements and bytes within 63 bits

struct Kernel {
  const char* name;
  fmha_direction direction;
  fmha_type type;
};

constexpr std::array<Kernel, 4> kKernels = {{{"cpu_fwd_fp16", FMHA_FORWARD, FMHA_FP16},
                                             {"cpu_fwd_bf16", FMHA_FORWARD, FMHA_BF16},
                                             {"cpu_bwd_fp16", FMHA_BACKWARD, FMHA_FP16},
                                             {"cpu_bwd_bf16", FMHA_BACKWARD, FMHA_BF16}}};

struct Plan {
  fmha_problem problem;
  backends::Sequences sequences;
  int threads;
  std::vector<std::int64_t> new_key_counts;  // `problem` points here
};

Plan* make_plan(const fmha_problem& problem, backends::Sequences sequences, int threads) {
  std::vector<std::int64_t> counts;
  if (problem.uneven_new_keys != 0 && problem.device_lengths == 0) {
    counts.assign(problem.new_key_counts, problem.new_key_counts + sequences.size());
  }
  auto* plan = new Plan{problem, std::move(sequences), threads, std::move(counts)};
  plan->problem.new_key_counts = plan->new_key_counts.data();
  return plan;
}

void check_head_dim(std::string_view flag, std::int64_t size, std::int32_t most) {
  if (size > 0 && size <= most && size % kGroup == 0) return;
  throw Unsupported(fmt::format("no cpu kernel for -{}={}; head dims are multiples of {} up to {}",
                                flag, size, kGroup, most));
}

void check(const fmha_problem& p) {
  if (p.b < 0 || p.h < 0 || p.s < 0 || p.s_k < 0 || p.h_k <= 0 || p.h % p.h_k != 0) {
    throw std::invalid_argument(
        fmt::format("b={} h={} h_k={} s={} s_k={}: no size may be negative, and h_k must divide h",
                    p.b, p.h, p.h_k, p.s, p.s_k));
  }
  if (!std::isfinite(p.scale)) throw std::invalid_argument("the scale must be finite");
  check_head_dim("d", p.d, kMaxHeadDim);
  check_head_dim("d_v", p.d_v, kMaxValueDim);
  const auto extent = [](std::int64_t size) { return std::max(1.0, static_cast<double>(size)); };
  if (extent(std::max(p.b, p.sequence_count)) * extent(std::max(p.h, p.h_k)) *
          extent(std::max(p.s, p.s_k)) >
      kMaxRows) {
    throw Unsupported("the cpu kernels take at most 2^48 rows in a tensor");
  }
}

void check_features(const fmha_problem& p, const backends::Sequences& sequences) {
  if (p.drop_256ths < 0 || p.drop_256ths > 255) {
    throw std::invalid_argument(fmt::format("drop_256ths={} must be 0 to 255", p.drop_256ths));
  }
  check_scoring(p, sequences);
  check_mask(p);
  if (const char* const reason = kernels::latent_contradiction(p))
    throw std::invalid_argument(reason);
  const bool finer = p.scaling != FMHA_PER_TENSOR;
  if (p.direction != FMHA_FORWARD && (p.fp8_kv != 0 || p.fp32_output != 0 || finer)) {
    throw std::invalid_argument("fp8_kv, fp32_output and scaling are forward only");
  }
  if (backends::is_fp8(p.input_type) ? p.fp8_kv != 0 : finer && p.fp8_kv == 0) {
    throw std::invalid_argument("fp8_kv needs 16-bit inputs, and scaling an 8-bit tensor");
  }
  if (p.scaling == FMHA_PER_PAGE && p.page_rows == 0) {
    throw std::invalid_argument("FMHA_PER_PAGE needs pages");
  }
}

const Kernel& choose(const fmha_problem& problem, const char* wanted) {
  const fmha_type wide = backends::wide_type(problem.input_type);
  const auto* kernel = std::find_if(kKernels.begin(), kKernels.end(), [&](const Kernel& candidate) {
    return candidate.direction == problem.direction && candidate.type == wide;
  });
  if (kernel == kKernels.end() ||
      (problem.output_type != problem.input_type && problem.output_type != wide)) {
    throw Unsupported("the cpu kernels write O in the inputs' type, or in bf16 for 8-bit inputs");
  }
  if (wanted != nullptr && std::string_view(wanted) != kernel->name) {
    throw Unsupported(fmt::format("this problem needs {}, not {}", kernel->name, wanted));
  }
  return *kernel;
}

int kernel_info(std::size_t index, fmha_kernel_info* info) {
  if (index >= kKernels.size()) return 0;
  const Kernel& kernel = kKernels[index];
  const bool is_forward = kernel.direction == FMHA_FORWARD;
  *info = {.struct_size = sizeof *info,
           .name = kernel.name,
           .architecture = "host",
           .features = "any strides",
           .direction = kernel.direction,
           .input_type = kernel.type,
           .d = kMaxHeadDim,
           .d_v = kMaxValueDim,
           .tile_rows = static_cast<std::int32_t>(is_forward ? kResident : kStreamed),
           .tile_keys = static_cast<std::int32_t>(is_forward ? kStreamed : kResident),
           .feature_bits =
               kernels::features_in(kernel.direction) &
               ~(kernel.type == FMHA_BF16
                     ? 0U
                     : FMHA_FEATURE_WIDENS | FMHA_FEATURE_FP32_OUTPUT | FMHA_FEATURE_FP8_LATENT),
           .threads = 0,
           .shared_memory_bytes = 0,
           .never_run_on = nullptr};
  return 1;
}

fmha_status prepare(const fmha_problem* problem, const fmha_options* options, fmha_plan** plan,
                    fmha_plan_info* info, fmha_message* message) {
  return guarded(message, [&] {
    const fmha_options chosen = options != nullptr ? *options : fmha_options{};
    check(*problem);
    backends::Sequences sequences(*problem);
    check_features(*problem, sequences);
    check_cache(*problem, sequences);
    info->kernel = choose(*problem, chosen.kernel).name;
    info->workspace_bytes =
        problem->direction == FMHA_BACKWARD ? backward_workspace_bytes(*problem) : 0;
    const int available = omp_get_max_threads();
    const int threads = chosen.sm_count > 0 ? std::min(chosen.sm_count, available) : available;
    *plan = reinterpret_cast<fmha_plan*>(make_plan(*problem, std::move(sequences), threads));
  });
}

fmha_status run(fmha_plan* handle, const fmha_buffers* buffers, void* /*stream*/,
                fmha_message* message) {
  return guarded(message, [&] {
    const Plan& plan = *reinterpret_cast<const Plan*>(handle);
    std::optional<backends::Sequences> of_this_run;
    if (plan.problem.device_lengths != 0) of_this_run.emplace(plan.problem, *buffers);
    const Pass pass(plan.problem, of_this_run ? *of_this_run : plan.sequences, *buffers,
                    plan.threads);
    if (plan.problem.direction == FMHA_FORWARD) {
      forward(pass);
    } else {
      backward(pass);
    }
  });
}

void release(fmha_plan* plan) { delete reinterpret_cast<Plan*>(plan); }

}  // namespace
}  // namespace fmha::cpu

const fmha_backend* fmha::cpu_backend() {
  static constexpr fmha_backend kBackend = [] {
    fmha_backend backend = backends::blank_backend("cpu", FMHA_HOST_MEMORY);
    backend.kernel_info = cpu::kernel_info;
    backend.prepare = cpu::prepare;
    backend.run = cpu::run;
    backend.release = cpu::release;
    backend.abilities =
        FMHA_TAKES_DEVICE_LENGTHS | FMHA_TAKES_16_BYTE_ALIGNMENT | FMHA_RUNS_CONCURRENTLY;
    return backend;
  }();
  return &kBackend;
}
