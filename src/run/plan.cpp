#include "run/plan.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "run/interface.hpp"

namespace fmha {
namespace {

std::string line_of(const fmha_message& message) {
  return {message.text, strnlen(message.text, sizeof message.text)};
}

std::string text_of(const fmha_message& message) {
  return message.text[0] != '\0' ? line_of(message) : "the backend gave no reason";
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
  const InterfaceProblem owner(problem);
  const fmha_problem& described = owner.get();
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
  if (described.drop_256ths == 0) info_.own_dropout = 0;
}

void Plan::run(const fmha_buffers& buffers, void* stream) const {
  fmha_message message{};
  if (backend_.run(handle_.get(), &buffers, stream, &message) != FMHA_OK) {
    throw std::runtime_error(text_of(message));
  }
}

std::string Plan::report() const {
  const bool has_field = backend_.struct_size > offsetof(fmha_backend, report);
  fmha_message message{};
  if (has_field && backend_.report != nullptr) backend_.report(handle_.get(), &message);
  return line_of(message);
}

}  // namespace fmha
