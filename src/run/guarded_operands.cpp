#include "run/guarded_operands.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "device/fingerprint.hpp"
#include "operands/length_tensors.hpp"
#include "tensors/cache_map.hpp"

namespace fmha {

GuardedOperands::GuardedOperands(Device& device, Operands& operands, const Problem& problem,
                                 std::size_t guard_bytes)
    : device_(device),
      operands_(operands),
      tensors_(device, problem, guard_bytes),
      inputs_(tensors_.buffers_of(inputs_of(problem))),
      outputs_(tensors_.buffers_of(outputs_of(problem))),
      guard_bytes_(guard_bytes),
      band_fingerprint_(host_fingerprint(std::vector(guard_bytes, kPoison))) {
  for (const Role role : lengths_of(problem)) {
    other_lengths_.emplace(role, length_tensor(with_other_lengths(problem), role));
  }
  for (const Role role : appended_of(problem)) {
    const Role cache = role == Role::kKCache ? Role::kK : Role::kV;
    appended_.try_emplace(role, device, tensors_.view_of(cache), operands[cache],
                          appended_rows(problem));
  }
  load_inputs();
}

GuardedBuffer& GuardedOperands::workspace(std::uint64_t bytes) {
  return workspaces_.try_emplace(bytes, device_, bytes, guard_bytes_, operands_.problem().align)
      .first->second;
}

GuardedOperands::MaskForm& GuardedOperands::mask_form(const Plan& plan) {
  if (!mask_forms_.contains(plan.identity())) {
    std::erase_if(mask_forms_, [](const auto& entry) { return entry.first.expired(); });
  }
  return mask_forms_
      .try_emplace(plan.identity(), device_, plan.info().mask_form_bytes, guard_bytes_,
                   problem().align)
      .first->second;
}

fmha_buffers GuardedOperands::buffers(const Plan& plan) {
  fmha_buffers all = tensors_.addresses(workspace(plan.info().workspace_bytes));
  if (plan.info().mask_form_bytes == 0) return all;
  MaskForm& form = mask_form(plan);
  all.mask_form = form.buffer.contents().data();
  if (!form.is_stale) return all;
  form.fingerprint.reset();
  form.buffer.poison_contents();
  plan.build_mask(all, device_.stream());
  form.fingerprint = device_.fingerprint(form.buffer.contents());
  form.is_stale = false;
  return all;
}

void GuardedOperands::outdate_mask_forms() {
  for (auto& [plan, form] : mask_forms_) form.is_stale = true;
}

void GuardedOperands::forget_mask_forms() {
  outdate_mask_forms();
  for (auto& [plan, form] : mask_forms_) form.fingerprint.reset();
}

void GuardedOperands::poison(std::uint64_t workspace_bytes) {
  for (const Role role : outputs_) tensors_.buffers().at(role).poison_contents();
  for (auto& [role, rows] : appended_) rows.take();
  workspace(workspace_bytes).poison_contents();
}

void GuardedOperands::disguise(std::uint64_t seed, bool decoy) {
  change_disguise({seed, !disguise_.mirrored, decoy});
}

void GuardedOperands::drop_disguise() {
  if (disguise_ == Disguise{}) return;
  if (!disguise_.mirrored) change_disguise({.mirrored = true});
  change_disguise({});
}

void GuardedOperands::change_disguise(const Disguise& next) {
  for (const Role role : inputs_of(problem())) {
    const Placement from = placement_of(problem(), role, disguise_);
    const Placement to = placement_of(problem(), role, next);
    if (from == to) continue;
    const Rearrangement whole = {part_of(role), flips_of(problem(), role), from, to};
    for (const Rearrangement& job : by_type(problem(), role, whole)) device_.rearrange(job);
  }
  for (auto& [role, rows] : appended_) rows.take();  // their poison has changed its signs too
  disguise_ = next;
}

void GuardedOperands::flip_signs(std::uint64_t seed) {
  using enum Role;
  for (const Role role : inputs_) {
    if (!is_one_of(role, {kQ, kK, kV, kO, kDo, kKNew, kVNew})) continue;
    const std::size_t element_bits = 8 * size_of(shape_of(problem(), role).element);
    std::uint64_t signs = flips_of(problem(), role).bit;
    for (std::size_t filled = element_bits; filled < 64; filled *= 2) signs |= signs << filled;
    device_.flip_bits(tensors_.buffer_of(role), signs,
                      hash_at(seed, static_cast<std::uint64_t>(role)));
  }
  for (auto& [role, rows] : appended_) rows.take();
}

StridedTensor GuardedOperands::part_of(Role role) const {
  std::byte* const data =
      (appended_.contains(role) ? appended_.at(role).taken() : tensors_.view_of(role).region)
          .data();
  return disguised_part(problem(), role, data, strides_of(problem(), role));
}

void GuardedOperands::check(Role output, const DeviceBounds& bounds, Offences* offences) {
  if (appended_.contains(output)) appended_.at(output).take();
  device_.check_bounds({.tensor = part_of(output),
                        .flips = flips_of(problem(), output),
                        .placement = placement_of(problem(), output, disguise_),
                        .lows = disguised_part(problem(), output, bounds.lows.region().data(),
                                               operands_[output].shape().strides()),
                        .highs = bounds.highs.region().data(),
                        .offences = offences});
}

void GuardedOperands::load_other_lengths() {
  outdate_mask_forms();
  for (const auto& [role, other] : other_lengths_) {
    device_.upload(tensors_.buffer_of(role), other.data());
  }
}

void GuardedOperands::load_lengths() {
  outdate_mask_forms();
  for (const auto& [role, other] : other_lengths_) tensors_.upload(role, operands_);
}

std::vector<Region> GuardedOperands::output_regions() const {
  std::vector<Region> regions;
  for (const Role role : outputs_) regions.push_back(tensors_.buffer_of(role));
  return regions;
}

GuardedOperands::Fingerprints GuardedOperands::output_fingerprints() {
  return device_.fingerprints(output_regions());
}

std::map<Role, std::uint64_t> GuardedOperands::output_digests() {
  const Fingerprints prints = output_fingerprints();
  std::map<Role, std::uint64_t> digests;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const std::vector<Role> roles = packed_with(operands_.problem(), outputs_[i]);
    for (const Role role : roles) {
      const Padding padding = padding_of(operands_.problem(), role);
      if (padding.none() && roles.size() == 1) {
        digests[role] = prints[i];
        continue;
      }
      const Tensor& tensor = fetch(role);
      padding.poison(operands_[role]);
      digests[role] = host_fingerprint({tensor.data(), tensor.shape().bytes()});
    }
  }
  return digests;
}

const Tensor& GuardedOperands::fetch(Role role) {
  if (appended_.contains(role)) {
    device_.download(operands_[role].data(), appended_.at(role).taken());
  } else {
    tensors_.download(role, operands_[role]);
  }
  return operands_[role];
}

Tensor GuardedOperands::over_zeros(Role output, const std::function<void()>& launch) {
  Tensor found(operands_[output].shape());
  device_.fill(tensors_.buffer_of(output), std::byte{0});
  launch();
  tensors_.download(output, found);
  tensors_.upload(output, operands_);
  return found;
}

std::vector<Region> GuardedOperands::guard_bands() const {
  std::vector<Region> bands;
  const auto add = [&](Region contents) {
    bands.emplace_back(contents.data() - guard_bytes_, guard_bytes_);
    bands.emplace_back(contents.data() + contents.size(), guard_bytes_);
  };
  for (const auto& [role, buffer] : tensors_.buffers()) add(buffer.contents());
  for (const auto& [bytes, buffer] : workspaces_) add(buffer.contents());
  for (const auto& [plan, form] : mask_forms_) add(form.buffer.contents());
  return bands;
}

GuardedOperands::Inspection GuardedOperands::inspect() {
  for (auto& [role, rows] : appended_) rows.take();
  device_.wait_for_all_streams();
  std::vector<Region> regions = output_regions();
  for (const Role role : inputs_) regions.push_back(tensors_.buffer_of(role));
  std::ranges::copy(guard_bands(), std::back_inserter(regions));
  const Fingerprints prints = device_.fingerprints(regions);
  const auto inputs = prints.begin() + std::ssize(outputs_);
  const auto bands = inputs + std::ssize(inputs_);

  Inspection found{{prints.begin(), inputs}, std::nullopt};
  if (std::count(bands, prints.end(), band_fingerprint_) != prints.end() - bands) {
    found.damage = breach();
  } else if (const auto changed = std::mismatch(inputs, bands, input_fingerprints_.begin()).first;
             changed != bands) {
    found.damage = complaint_of_change(inputs_[changed - inputs]);
  }
  for (const auto& [plan, form] : mask_forms_) {
    if (found.damage || !form.fingerprint) continue;
    if (device_.fingerprint(form.buffer.contents()) == *form.fingerprint) continue;
    found.damage = "the backend changed its mask_form, which only build_mask may write";
  }
  return found;
}

std::string GuardedOperands::complaint_of_change(Role buffer) const {
  const std::vector<Role> roles = packed_with(operands_.problem(), buffer);
  const Role input = *std::find_if(roles.begin(), roles.end() - 1, [&](Role role) {
    Tensor found(operands_[role].shape());
    tensors_.download(role, found);
    return !std::equal(found.data(), found.data() + found.shape().bytes(), operands_[role].data());
  });
  const bool grows = !appended_.empty() && (input == Role::kK || input == Role::kV);
  return fmt::format("the backend changed its input {}{}", name_of(input),
                     grows ? " outside the rows that it appends, or outside its stream" : "");
}

std::string GuardedOperands::breach() const {
  for (const auto& [role, buffer] : tensors_.buffers()) {
    if (const auto where = buffer.breach()) {
      std::string name;  // as "dqdkdv", where they are packed
      for (const Role one : packed_with(operands_.problem(), role)) name += name_of(one);
      return fmt::format("the backend wrote outside {}, {}", name, *where);
    }
  }
  for (const auto& [bytes, buffer] : workspaces_) {
    if (const auto where = buffer.breach()) {
      return fmt::format("the backend wrote outside its workspace of {} bytes, {}", bytes, *where);
    }
  }
  for (const auto& [plan, form] : mask_forms_) {
    if (const auto where = form.buffer.breach()) {
      return fmt::format("the backend wrote outside its mask_form of {} bytes, {}",
                         form.buffer.contents().size(), *where);
    }
  }
  throw DeviceError("a guard band is intact, but the device's hash of it differs from the host's");
}

void GuardedOperands::reset() {
  for (auto& [role, buffer] : tensors_.buffers()) buffer.poison_all();
  for (auto& [bytes, buffer] : workspaces_) buffer.poison_all();
  for (auto& [plan, form] : mask_forms_) form.buffer.poison_all();
  forget_mask_forms();
  load_inputs();
}

void GuardedOperands::load_inputs() {
  disguise_ = {};
  input_fingerprints_.clear();
  for (const Role role : inputs_) input_fingerprints_.push_back(tensors_.upload(role, operands_));
}

}  // namespace fmha
