#include "sweep/models.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "problem/text.hpp"

namespace fmha {
namespace {

// Publishers write Llama-3-8B, llama3_8b and "Llama 3 8B".
std::string plain(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](char c) { return c == '-' || c == '_' || c == ' '; });
  return letters;
}

bool answers_to(const Model& model, const std::string& name) {
  return !name.empty() &&
         (name == "all" || name == plain(model.name) || name == plain(model.alias));
}

[[noreturn]] void refuse_name(const Value& value, std::string_view name) {
  std::vector<std::string> names;
  for (const Model& model : built_in_models()) names.push_back(model.name);
  names.emplace_back("all");
  refuse(value, name, "is not known; use " + alternatives(names));
}

std::vector<const Model*> named_models(const Value& value) {
  std::vector<std::string_view> names = split(value.text, ',');
  if (names.size() > 1 && names.back().empty()) names.pop_back();
  std::vector<const Model*> models;
  for (const std::string_view name : names) {
    const auto matches = [key = plain(name)](const Model& one) { return answers_to(one, key); };
    if (std::ranges::none_of(built_in_models(), matches)) refuse_name(value, name);
    for (const Model& model : built_in_models()) {
      if (matches(model) && std::ranges::count(models, &model) == 0) models.push_back(&model);
    }
  }
  return models;
}

// What a model leaves at its default must not be taken from a suite under it.
Flags with_defaults(Flags flags) {
  for (const std::string_view name : {"h_k", "d_v", "v_in_k", "topk", "scale", "logits_soft_cap",
                                      "chunk", "init_sink", "sink_grad"}) {
    flags.try_emplace(name, *value_of({}, find_flag(name)));
  }
  return flags;
}

}  // namespace

std::string flags_text(const Model& model) {
  std::string text;
  for (const Flags& layer : model.layers) {
    if (!text.empty()) text += ';';
    for (const FlagInfo* flag : all_flags()) {
      if (!layer.contains(flag->name)) continue;
      text +=
          fmt::format("{}-{}={}", text.empty() ? "" : " ", flag->name, layer.at(flag->name).text);
    }
  }
  return text;
}

std::vector<std::string> model_notes(const Flags& flags) {
  std::vector<std::string> notes;
  if (!flags.contains(kModelFlag.name)) return notes;
  for (const Model* model : named_models(flags.at(kModelFlag.name))) {
    notes.push_back(fmt::format("-model={} stands for {}", model->name, flags_text(*model)));
  }
  return notes;
}

std::vector<Flags> stack_with_models(const std::vector<const Flags*>& layers) {
  const auto stack = [&](std::size_t naming, const Flags& of_model) {
    Flags flags;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      if (i == naming) flags = overlay(std::move(flags), of_model);
      flags = overlay(std::move(flags), *layers[i]);
    }
    return flags;
  };
  for (std::size_t naming = layers.size(); naming-- > 0;) {
    if (!layers[naming]->contains(kModelFlag.name)) continue;
    std::vector<Flags> stacks;
    for (const Model* model : named_models(layers[naming]->at(kModelFlag.name))) {
      for (const Flags& kind : model->layers) stacks.push_back(stack(naming, with_defaults(kind)));
    }
    return stacks;
  }
  return {stack(0, {})};
}

}  // namespace fmha
