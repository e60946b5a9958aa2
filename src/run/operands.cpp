#include "run/operands.hpp"

#include "run/run.hpp"
#include "tensors/fill.hpp"

namespace fmha {
namespace {

// Each direction's inputs come first, and its outputs next.
constexpr Role kRoles[] = {Role::kQ,  Role::kK,  Role::kV,  Role::kO, Role::kLse,
                           Role::kDo, Role::kDq, Role::kDk, Role::kDv};

}  // namespace

const char* name_of(Role role) {
  constexpr const char* kNames[] = {"q", "k", "v", "o", "lse", "do", "dq", "dk", "dv"};
  return kNames[static_cast<int>(role)];
}

std::span<const Role> roles_of(Direction direction) {
  return std::span(kRoles).first(direction == Direction::kForward ? 5 : 9);
}

std::span<const Role> inputs_of(Direction direction) {
  return std::span(kRoles).first(direction == Direction::kForward ? 3 : 6);
}

std::span<const Role> outputs_of(Direction direction) {
  return roles_of(direction).subspan(inputs_of(direction).size());
}

Shape shape_of(const Problem& p, Role role) {
  const Element element = element_of(p.prec);
  switch (role) {
    case Role::kQ:
    case Role::kDq:
      return {p.b, p.h, p.s, p.d, element, p.iperm};
    case Role::kK:
    case Role::kDk:
      return {p.b, p.h_k, p.s_k, p.d, element, p.iperm};
    case Role::kV:
    case Role::kDv:
      return {p.b, p.h_k, p.s_k, p.d_v, element, p.iperm};
    case Role::kO:
    case Role::kDo:
      return {p.b, p.h, p.s, p.d_v, element, p.operm};
    case Role::kLse:
      break;
  }
  return {p.b, p.h, p.s, 1, Element::kFp32, Layout::kBhsd};
}

double tensor_bytes(const Problem& problem) {
  double bytes = 0;
  for (const Role role : roles_of(problem.direction)) {
    bytes += static_cast<double>(shape_of(problem, role).bytes());
  }
  return bytes;
}

fmha_problem to_interface(const Problem& p) {
  const auto strides = [&](Role role) {
    const Strides dense = shape_of(p, role).strides();
    return fmha_strides{dense.batch, dense.head, dense.row, 1};
  };
  const bool forward = p.direction == Direction::kForward;
  const fmha_type type = p.prec == Precision::kFp16 ? FMHA_FP16 : FMHA_BF16;
  return {
      .struct_size = sizeof(fmha_problem),
      .direction = forward ? FMHA_FORWARD : FMHA_BACKWARD,
      .input_type = type,
      .output_type = type,
      .write_lse = forward && p.lse ? 1 : 0,
      .b = p.b,
      .h = p.h,
      .h_k = p.h_k,
      .s = p.s,
      .s_k = p.s_k,
      .d = p.d,
      .d_v = p.d_v,
      .scale = softmax_scale(p),
      .mask_left = p.mask.left,
      .mask_right = p.mask.right,
      .mask_alignment = p.mask.alignment == Alignment::kTopLeft ? FMHA_TOP_LEFT : FMHA_BOTTOM_RIGHT,
      .q = strides(Role::kQ),
      .k = strides(Role::kK),
      .v = strides(Role::kV),
      .o = strides(Role::kO),
      .d_o = forward ? fmha_strides{} : strides(Role::kDo),
      .dq = forward ? fmha_strides{} : strides(Role::kDq),
      .dk = forward ? fmha_strides{} : strides(Role::kDk),
      .dv = forward ? fmha_strides{} : strides(Role::kDv)};
}

reference::Attention to_reference(const Problem& p) {
  reference::Attention a;
  a.element = p.prec == Precision::kFp16 ? reference::Element::kFp16 : reference::Element::kBf16;
  a.b = p.b;
  a.h = p.h;
  a.h_k = p.h_k;
  a.s = p.s;
  a.s_k = p.s_k;
  a.d = p.d;
  a.d_v = p.d_v;
  a.scale = softmax_scale(p);
  a.shift = p.mask.alignment == Alignment::kBottomRight ? p.s_k - p.s : 0;
  a.left = p.mask.left;
  a.right = p.mask.right;
  return a;
}

Operands::Operands(const Problem& problem) : problem_(problem) {
  for (const Role role : roles_of(problem.direction)) {
    Tensor& tensor = tensors_.emplace(role, shape_of(problem, role)).first->second;
    if (role == Role::kQ || role == Role::kK || role == Role::kV || role == Role::kDo) {
      fill(tensor, {problem.init, problem.seed, static_cast<std::uint64_t>(role)});
    }
  }
}

reference::Attention Operands::attention() const {
  const auto input = [&](Role role) {
    const Tensor& tensor = (*this)[role];
    const Strides strides = tensor.shape().strides();
    return reference::Input{reinterpret_cast<const std::uint16_t*>(tensor.data()), strides.batch,
                            strides.head, strides.row};
  };
  reference::Attention a = to_reference(problem_);
  a.q = input(Role::kQ);
  a.k = input(Role::kK);
  a.v = input(Role::kV);
  if (problem_.direction == Direction::kBackward) a.d_o = input(Role::kDo);
  return a;
}

}  // namespace fmha
