// -model: the flags of a published model's attention, by its name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sweep/flags.hpp"

namespace fmha {

// It stands for other problem flags, and so is in no id, command or result.
inline constexpr FlagInfo kModelFlag = {"model", "",
                                        "the heads, head dims, mask, top-k, sinks, scale and soft "
                                        "cap of a model that `list` shows, such as "
                                        "llama3-8b, or all; flags beside it override it"};

struct Model {
  std::string name;
  std::string alias;          // may be empty
  std::vector<Flags> layers;  // one for each kind that a sweep of flags cannot give
};

// Those of configs/models.json, which is compiled in.
const std::vector<Model>& built_in_models();

// "-h=12 -d=64 -mask=0", with "; " between kinds of layer.
std::string flags_text(const Model& model);

// What each model of `flags` stands for, since no result has its name. Throws UsageError.
std::vector<std::string> model_notes(const Flags& flags);

// `layers` of flags as one, each over those before it, once for each kind of layer of each model
// that they name. A model lies just under the layer that names it. Throws UsageError.
std::vector<Flags> stack_with_models(const std::vector<const Flags*>& layers);

}  // namespace fmha
