#include "compile/spec.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "fmha/boundary.hpp"
#include "problem/text.hpp"

namespace fmha::compile {
namespace {

constexpr std::string_view kTypes[] = {"fp16", "bf16", "e4m3|fp8", "e5m2|bf8"};  // as fmha_type
constexpr std::string_view kDirections[] = {"fwd", "bwd"};
constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"prec", "precision"}, {"d", "head_dim"}, {"d_v", "value_dim"}};

void resolve_aliases(Fields& fields) {
  for (const auto& [alias, key] : kAliases) {
    auto field = fields.extract(std::string(alias));
    if (!field) continue;
    field.key() = key;
    if (fields.insert(std::move(field)).inserted) continue;
    throw BadValue(fmt::format(R"("{}" is another name for "{}"; keep one)", alias, key));
  }
}

// Removes a field, and parses it or else `fallback`.
auto take(Fields& fields, std::string_view key, const std::string& fallback, auto parse) {
  const auto field = fields.extract(std::string(key));
  if (!field && fallback.empty()) throw BadValue(fmt::format(R"("{}" is missing; give it)", key));
  const std::string& text = field ? field.mapped() : fallback;
  try {
    return parse(text);
  } catch (const BadValue& complaint) {
    throw BadValue(fmt::format(R"("{}": {} {})", key, excerpt(text), complaint.what()));
  }
}

using Designs = std::vector<const Design*>;

// Keeps the designs that have the field's word; by default that of the first.
void narrow(Designs& left, Fields& fields, std::string_view key, bool needed, auto word_of) {
  std::vector<std::string_view> words;
  for (const Design* design : left) {
    if (std::ranges::count(words, word_of(design)) == 0) words.push_back(word_of(design));
  }
  const std::string_view word =
      take(fields, key, needed ? "" : std::string(words.front()),
           [&](const auto& text) { return words[parse_choice(text, words)]; });
  std::erase_if(left, [&](const Design* design) { return word_of(design) != word; });
}

const Design* take_design(Fields& fields) {
  Designs left;
  for (const Design& design : designs()) left.push_back(&design);
  narrow(left, fields, "family", true, [](auto* one) { return one->family; });
  narrow(left, fields, "direction", false, [](auto* one) { return kDirections[one->direction]; });
  narrow(left, fields, "pipeline", false, [](auto* one) { return one->pipeline; });
  return left.front();
}

int fallback_of(const Size& size, const Spec& spec) {
  return size.fallback(spec.sizes, backends::is_fp8(spec.type));
}

std::string name_of(const Spec& spec) {
  const Design& design = *spec.design;
  std::string name = fmt::format("{}_{}_{}_d{}", design.family, kDirections[design.direction],
                                 type_name(spec.type), spec["head_dim"]);
  if (spec["value_dim"] != spec["head_dim"]) name += fmt::format("v{}", spec["value_dim"]);
  name += fmt::format("_{}x{}_{}", spec["rows"], spec["keys"], design.pipeline);
  for (const Size& size : design.sizes) {
    if (size.fallback == nullptr || size.key == "value_dim") continue;
    if (spec[size.key] != fallback_of(size, spec))
      name += fmt::format("_{}{}", size.key, spec[size.key]);
  }
  return name.append(kNameEnding);
}

}  // namespace

Spec make_spec(Fields fields) {
  resolve_aliases(fields);
  Spec spec;
  spec.design = take_design(fields);
  spec.type = take(fields, "precision", "fp16", [](const std::string& text) {
    return static_cast<fmha_type>(parse_choice(text, kTypes));
  });
  std::vector<std::string> keys = {"family", "direction", "pipeline", "precision"};
  for (const Size& size : spec.design->sizes) keys.emplace_back(size.key);
  for (const auto& [key, text] : fields) {
    if (std::ranges::count(keys, key) > 0) continue;
    throw BadValue(fmt::format(R"("{}" is no key of this kind of kernel; use {})", excerpt(key),
                               alternatives(keys)));
  }
  for (const Size& size : spec.design->sizes) {
    const bool needed = size.fallback == nullptr;
    const bool may_be_zero = !needed && size.key != "value_dim" && size.key != "stages" &&
                             size.key != "warps" && size.key != "resident";
    const int value =
        take(fields, size.key, needed ? "" : std::to_string(fallback_of(size, spec)),
             [&](const std::string& text) {
               return static_cast<int>(parse_integer(text, may_be_zero ? 0 : 1, kLargestSize));
             });
    spec.sizes.emplace(size.key, value);
  }
  spec.name = name_of(spec);
  return spec;
}

Fields words_of(const Spec& spec) {
  return {{"family", std::string(spec.design->family)},
          {"direction", std::string(kDirections[spec.design->direction])},
          {"pipeline", std::string(spec.design->pipeline)},
          {"precision", std::string(type_name(spec.type))}};
}

std::string_view type_name(fmha_type type) { return kTypes[type].substr(0, 4); }

std::string why_impossible(const Spec& spec) {
  const Design& design = *spec.design;
  if (backends::is_fp8(spec.type) && design.family != "hopper") {
    return R"(only hopper has 8-bit kernels; here bf16 with "general": 1 takes 8-bit inputs)";
  }
  for (const Size& size : design.sizes) {
    if (!size.member.empty() || spec[size.key] == fallback_of(size, spec)) continue;
    return fmt::format(R"("{}" is {}, and this family and pipeline have only {})", size.key,
                       spec[size.key], fallback_of(size, spec));
  }
  return "";
}

}  // namespace fmha::compile
