#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "fmha/backend.h"
#include "operands/device_tensors.hpp"
#include "operands/disguise.hpp"
#include "run/appended_rows.hpp"
#include "run/device_bounds.hpp"
#include "run/plan.hpp"

namespace fmha {

// One direction's tensors in a device's memory, which all the backends on that device share.
class GuardedOperands {
 public:
  // `problem` is that of the operands, or its forward pass.
  GuardedOperands(Device& device, Operands& operands, const Problem& problem,
                  std::size_t guard_bytes);

  Device& device() const { return device_; }
  const Problem& problem() const { return operands_.problem(); }

  // Plans that ask for the same size share a workspace, and each has its own form of the mask.
  // Where the lengths or the inputs have been loaded since that was built, this builds it anew and
  // waits for the device.
  fmha_buffers buffers(const Plan& plan);

  // For builds of the caller's own: the next call of `buffers` builds the form anew.
  void forget_mask_forms();

  // Enqueues the poisoning of the outputs, of the appended rows and of that workspace.
  void poison(std::uint64_t workspace_bytes);

  // Enqueue a change of the inputs: to a new Disguise, and back to the true ones.
  void disguise(std::uint64_t seed, bool decoy);
  void drop_disguise();

  // Enqueues a flip of random signs in Q, K, V, O, dO and the new keys and values, after which they
  // tell nothing of the answer. A second call with the same seed undoes it.
  void flip_signs(std::uint64_t seed);

  // Enqueues the check of an output, under the present disguise. Appended rows leave the cache.
  void check(Role output, const DeviceBounds& bounds, Offences* offences);

  // Enqueue a change of the lengths in device memory: to with_other_lengths(), and back.
  void load_other_lengths();
  void load_lengths();

  using Fingerprints = std::vector<std::uint64_t>;
  Fingerprints output_fingerprints();

  // Hashes of the outputs that leave out their padding, where a backend may write anything.
  std::map<Role, std::uint64_t> output_digests();

  // Brings a tensor back into the operands; the appended rows as the last `inspect` found them.
  const Tensor& fetch(Role role);

  struct Inspection {
    Fingerprints outputs;
    std::optional<std::string> damage;  // what was written that should not have been
  };

  // Takes the appended rows out of the cache, and waits for all the device's streams. The inputs
  // must be the true ones.
  Inspection inspect();

  // What `launch` makes of an output that holds zeros. The output has been fetched, and is left so.
  Tensor over_zeros(Role output, const std::function<void()>& launch);

  // Loads the inputs and poisons everything else.
  void reset();

 private:
  struct MaskForm {
    MaskForm(Device& device, std::size_t bytes, std::size_t guard_bytes, std::size_t alignment)
        : buffer(device, bytes, guard_bytes, alignment) {}

    GuardedBuffer buffer;
    std::optional<std::uint64_t> fingerprint;  // as it was built
    bool is_stale = true;
  };

  MaskForm& mask_form(const Plan& plan);
  void outdate_mask_forms();
  GuardedBuffer& workspace(std::uint64_t bytes);
  std::vector<Region> output_regions() const;
  std::vector<Region> guard_bands() const;
  std::string breach() const;
  std::string complaint_of_change(Role buffer) const;
  void load_inputs();
  void change_disguise(const Disguise& next);
  StridedTensor part_of(Role role) const;

  Device& device_;
  Operands& operands_;
  DeviceTensors tensors_;
  std::vector<Role> inputs_, outputs_;  // one for each buffer
  Disguise disguise_;
  std::size_t guard_bytes_;
  std::map<Role, Tensor> other_lengths_;
  std::map<std::uint64_t, GuardedBuffer> workspaces_;
  std::map<std::weak_ptr<const void>, MaskForm, std::owner_less<>> mask_forms_;  // by plan
  std::map<Role, AppendedRows> appended_;
  Fingerprints input_fingerprints_;
  std::uint64_t band_fingerprint_;
};

}  // namespace fmha
