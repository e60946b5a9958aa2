#include "run/plan.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "run/operands.hpp"

namespace fmha {
namespace {

std::string text_of(const fmha_message& message) {
  const std::size_t length = strnlen(message.text, sizeof message.text);
  return length > 0 ? std::string(message.text, length) : "the backend gave no reason";
}

void check_age(const fmha_backend& backend, const fmha_problem& problem) {
  if (backend.interface_version != FMHA_INTERFACE_VERSION) {
    throw Unsupported(fmt::format("{} has interface version {}; build it again for version {}",
                                  backend.name, backend.interface_version, FMHA_INTERFACE_VERSION));
  }
  const auto unknown =
      std::as_bytes(std::span(&problem, 1)).subspan(std::min(backend.problem_size, sizeof problem));
  if (std::ranges::any_of(unknown, [](std::byte value) { return value != std::byte{0}; })) {
    throw Unsupported(
        fmt::format("{} is older than a feature of this problem; build it again", backend.name));
  }
}

}  // namespace

Plan::Plan(const Candidate& candidate, const Problem& problem)
    : backend_(*candidate.backend), handle_(nullptr, backend_.release) {
  const fmha_problem described = to_interface(problem);
  check_age(backend_, described);
  const fmha_options options{
      .struct_size = sizeof options,
      .kernel = candidate.kernel.empty() ? nullptr : candidate.kernel.c_str(),
      .sm_count = candidate.sm_count};
  info_.struct_size = sizeof info_;
  fmha_plan* plan = nullptr;
  fmha_message message{};
  const fmha_status status = backend_.prepare(&described, &options, &plan, &info_, &message);
  if (status == FMHA_UNSUPPORTED || status == FMHA_UNAVAILABLE) throw Unsupported(text_of(message));
  if (status != FMHA_OK) throw std::runtime_error(text_of(message));
  handle_.reset(plan);
  if (info_.kernel == nullptr) info_.kernel = "";
}

void Plan::run(const fmha_buffers& buffers, void* stream) const {
  fmha_message message{};
  if (backend_.run(handle_.get(), &buffers, stream, &message) != FMHA_OK) {
    throw std::runtime_error(text_of(message));
  }
}

}  // namespace fmha
