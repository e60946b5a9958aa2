#include "dispatch/compiled.hpp"

#include <algorithm>
#include <cstdlib>
#include <list>
#include <tuple>

#include "decode/families.hpp"
#include "dispatch/backend.hpp"
#include "portable/families.hpp"
#ifndef FMHA_WITH_HIP
#include "hopper/families.hpp"
#endif

namespace fmha::kernels {
namespace {

// In the order of Launcher, with the suffixes that their templates give the other launches.
constexpr struct {
  const Family* family;
  const char* before = "";
  const char* after = "";
} kLaunchers[] = {
    {&portable::kForwardFamily},
#ifdef FMHA_WITH_HIP
    {nullptr},
#else
    {&portable::kTmaForwardFamily},
#endif
    {&portable::kBackwardFamily, "_prepare", "_finish"},
    {&decode::kFamily, "", "_combine"},
#ifndef FMHA_WITH_HIP
    {&hopper::kForwardFamily},
    {&hopper::kBackwardFamily},
    {&hopper::kTwoPassFamily},
#endif
};

// A plan cuts its work by the speed of the main loop, so it gets that of the most similar instance.
double likely_speed(const Instance& own) {
  const auto distance = [&](const Instance* other) {
    return std::tuple(
        other->family != own.family, other->type != own.type, other->features != own.features,
        std::abs(other->head_dim - own.head_dim) + std::abs(other->value_dim - own.value_dim),
        std::abs(other->rows - own.rows) + std::abs(other->keys - own.keys));
  };
  return gpu_instances().empty() ? 1 : std::ranges::min(gpu_instances(), {}, distance)->speed;
}

class Guest {
 public:
  explicit Guest(Compiled given) : code_(std::move(given)) {
    const Demands demands = demands_in(code_.binary);
    const auto launch = [&](int which) {
      return Kernel{nullptr, demands.threads[which], demands.shared_bytes[which], true};
    };
    instance_ = {{code_.name.c_str(), code_.architecture.c_str(), "", code_.type, code_.head_dim,
                  code_.value_dim, code_.rows, code_.keys, 0},
                 launcher().family,
                 demands.features,
                 launch(0),
                 launch(1),
                 launch(2),
                 demands.partial_bytes};
    instance_.speed = likely_speed(instance_);
  }
  Guest(const Guest&) = delete;
  Guest& operator=(const Guest&) = delete;

  const Instance& instance() const { return instance_; }

  void load() {
    for (const auto& [kernel, suffix] :
         {std::pair(&instance_.main, ""), std::pair(&instance_.before, launcher().before),
          std::pair(&instance_.after, launcher().after)}) {
      if (kernel->threads == 0 || kernel->function != nullptr) continue;
      kernel->function = load_function(code_.binary, code_.name + suffix);
    }
  }

 private:
  auto launcher() const -> decltype(kLaunchers[0]) {
    return kLaunchers[static_cast<int>(code_.launcher)];
  }

  Compiled code_;
  Instance instance_{};
};

std::list<Guest> guests;
std::vector<const Instance*> all_instances;

fmha_status prepare_any(const fmha_problem* problem, const fmha_options* options, fmha_plan** plan,
                        fmha_plan_info* info, fmha_message* message) {
  const char* const name = backends::read_sized(options).kernel;
  const auto guest = std::ranges::find_if(guests, [&](const Guest& one) {
    return name != nullptr && std::string_view(name) == one.instance().name;
  });
  if (guest == guests.end()) {
    return prepare(gpu_machine(), gpu_instances(), problem, options, plan, info, message);
  }
  const fmha_status status = backends::guarded(message, [&] { guest->load(); });
  if (status != FMHA_OK) return status;
  return prepare(gpu_machine(), all_instances, problem, options, plan, info, message);
}

}  // namespace

const fmha_backend* native_with(const std::vector<Compiled>& kernels) {
  guests.clear();
  all_instances.assign(gpu_instances().begin(), gpu_instances().end());
  for (const Compiled& one : kernels) all_instances.push_back(&guests.emplace_back(one).instance());

  static fmha_backend backend = *fmha_native_backend();
  backend.probe = [](auto... arguments) { return probe(gpu_machine(), arguments...); };
  backend.kernel_info = [](auto... arguments) { return describe(all_instances, arguments...); };
  backend.prepare = prepare_any;
  return &backend;
}

}  // namespace fmha::kernels
