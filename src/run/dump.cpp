#include "run/dump.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <list>
#include <system_error>

#include "operands/input_names.hpp"
#include "operands/kv_cache.hpp"
#include "operands/mask_tensors.hpp"
#include "operands/rotation.hpp"
#include "operands/scales.hpp"
#include "problem/cache.hpp"
#include "problem/flags.hpp"
#include "problem/mask_rules.hpp"
#include "problem/text.hpp"
#include "results/files.hpp"
#include "tensors/safetensors.hpp"

namespace fmha {
namespace {

Tensor keep_mask_of(const Operands& operands) {
  const std::vector<std::uint8_t> keep = reference::keep_mask(operands.attention());
  Shape shape = shape_of(operands.problem(), Role::kDbias);
  shape.element = Element::kUint8;
  if (shape.total_rows() > 0) shape.columns = std::ssize(keep) / shape.total_rows();
  Tensor tensor(shape);
  std::ranges::copy(keep, reinterpret_cast<std::uint8_t*>(tensor.data()));
  return tensor;
}

int axes_of(Role role) {
  if (role == Role::kSlopes) return 2;
  return role == Role::kLse ? 3 : 4;
}

// The rest only say how the backend was handed these.
bool is_dumped(Role role) {
  return role <= Role::kSlopes ||
         is_one_of(role, {Role::kRotaryCos, Role::kRotarySin, Role::kIndices});
}

void add_scales(const Operands& operands, Role named, Archive& archive, std::list<Tensor>& made) {
  const Problem& p = operands.problem();
  const std::string name = fmt::format("{}_scale", name_of(named));
  const Role role = named == Role::kV ? values_of(p) : named;
  if (!factors_of(p, role)) {
    archive.numbers[name] = operands[role].scale();
    return;
  }
  const Tensor& scales = made.emplace_back(scales_in_order(operands, role));
  const bool by_rows = p.scaling != Scaling::kHead;
  archive.tensors.push_back({name, &scales, Padding(scales.shape()), by_rows ? 3 : 2});
  if (by_rows) archive.metadata[kScaleRowsKey] = std::to_string(rows_per_scale(p));
}

// The archive points into `made`. Q, K and V become what was attended to, so that O follows from
// them alone, and the appended rows are the backend's.
void undo_cache(const Operands& operands, Archive& archive, std::list<Tensor>& made) {
  const Problem& p = operands.problem();
  const auto add = [&](const std::string& name, Role role, Tensor tensor) {
    std::erase_if(archive.tensors, [&](const Archive::Entry& entry) { return entry.name == name; });
    archive.tensors.push_back(
        {name, &made.emplace_back(std::move(tensor)), padding_of(with_keys_in_order(p), role)});
  };
  const auto add_keys = [&](Role role, Role appended) {
    add(name_of(role), role,
        keys_in_order(operands, role, p.s_knew > 0 ? &operands[appended] : nullptr));
  };
  add_keys(Role::kK, Role::kKCache);
  if (!p.v_in_k) add_keys(Role::kV, Role::kVCache);
  if (p.rotary_dim == 0) return;
  add("q", Role::kQ, rotated(operands, Role::kQ));
  archive.tensors.push_back({"q_unrotated", &operands[Role::kQ], padding_of(p, Role::kQ)});
  if (p.s_knew == 0) return;
  const Tensor unturned = rows_to_append(operands, Role::kKCache, Rope::kLeftOut);
  add("k_unrotated", Role::kK, keys_in_order(operands, Role::kK, &unturned));
}

// A latent cache becomes its values, and V gets a tensor like any other problem's.
void undo_latent(const Operands& operands, Archive& archive, std::list<Tensor>& made) {
  const Problem& p = operands.problem();
  Archive::Entry& k = *std::ranges::find(archive.tensors, "k", &Archive::Entry::name);
  if (p.fp8_latent) k.tensor = &made.emplace_back(widened(*k.tensor));
  const Element element = k.tensor->shape().element;
  k.padding = k.padding.recast(p.d, element);
  archive.tensors.push_back({"v", k.tensor, k.padding.recast(p.d_v, element)});
  if (is_8_bit_float(element)) add_scales(operands, Role::kV, archive, made);
}

void add_sinks_and_mask(const Operands& operands, Archive& archive, std::list<Tensor>& made) {
  const Problem& p = operands.problem();
  for (const Role role : roles_of(p)) {
    if (!is_one_of(role, {Role::kSinks, Role::kDsinks})) continue;
    archive.tensors.push_back(
        {name_of(role), &operands[role], Padding({p.h, 1, 1, 1, Element::kFp32}), 1});
  }
  if (p.mask.pattern == Pattern::kNone) return;
  const bool loaded = p.mask.pattern == Pattern::kLoaded;
  const Tensor& mask = loaded ? operands[Role::kMask] : made.emplace_back(visibility_tensor(p));
  archive.tensors.push_back(
      {name_of(Role::kMask), &mask, loaded ? padding_of(p, Role::kMask) : Padding(mask.shape())});
}

double visibility_bytes(const Problem& p) {
  if (!has_own_pattern(p.mask)) return 0;
  const Shape shape = visibility_shape(p);
  return static_cast<double>(shape.total_rows()) * static_cast<double>(shape.columns);
}

void add_lengths(const Problem& p, Archive& archive) {
  for (const Sequence& one : every_sequence(p)) {
    archive.lists["seqlens_q"].push_back(static_cast<std::int32_t>(one.queries));
    archive.lists["seqlens_k"].push_back(static_cast<std::int32_t>(one.keys));
  }
}

}  // namespace

std::optional<std::string> why_not_dumped(const Problem& problem) {
  if (visibility_bytes(problem) <= kMostMaskBytes) return std::nullopt;
  return fmt::format(
      "-dump would write -mask={} as an attn_mask of {:.0f} bytes, and the limit is {:.0f}; leave "
      "-dump out, or use a smaller -s",
      to_text(problem.mask), visibility_bytes(problem), kMostMaskBytes);
}

double dump_bytes(const Problem& problem) {
  const Shape scores = shape_of(problem, Role::kDbias);
  const double keep =
      static_cast<double>(scores.total_rows()) * static_cast<double>(scores.columns);
  const double tensors =
      std::max(tensor_bytes(problem), problem.shared_prefix > 0 ? attended_bytes(problem) : 0);
  const double copies =
      (uses_cache(problem) ? 3 : 1) + (problem.v_in_k ? 1 : 0) + (problem.fp8_latent ? 4 : 0);
  return copies * tensors + (problem.p_drop > 0 ? 2 * keep : 0) + 2 * visibility_bytes(problem);
}

void dump(const std::string& path, const Operands& operands, const Result& result,
          Omissions omitted) {
  const Problem& p = operands.problem();
  Archive archive;
  std::list<Tensor> made;
  for (const Role role : roles_of(p)) {
    if (!is_dumped(role) || (role == Role::kLse && omitted.lse)) continue;
    archive.tensors.push_back({name_of(role), &operands[role], padding_of(p, role), axes_of(role)});
    if (is_8_bit_float(operands[role].shape().element)) add_scales(operands, role, archive, made);
  }
  if (uses_cache(p)) undo_cache(operands, archive, made);
  if (p.v_in_k) undo_latent(operands, archive, made);
  if (p.p_drop > 0 && !omitted.keep) {
    const Tensor& keep = made.emplace_back(keep_mask_of(operands));
    archive.tensors.push_back({"keep", &keep, padding_of(p, Role::kDbias, keep.shape())});
  }
  add_sinks_and_mask(operands, archive, made);
  add_lengths(p, archive);
  // The dump holds the inputs itself, and so names no other file.
  archive.metadata.insert({{"problem", shell_command(problem_arguments(without_file(p)))},
                           {"backend", result.backend},
                           {"kernel", result.kernel}});
  try {
    replace_file(path, {to_safetensors(std::move(archive))});
  } catch (const std::system_error& error) {
    throw DumpError(fmt::format("-dump={} cannot be written: {}; give another path", excerpt(path),
                                error.code().message()));
  }
}

}  // namespace fmha
