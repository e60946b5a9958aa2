#include "sweep/spec_file.hpp"

#include <set>

#include "compile/embedded.hpp"
#include "problem/text.hpp"
#include "sweep/json_input.hpp"

namespace fmha {
namespace {

using compile::Spec;

constexpr std::string_view kSpecsExample =
    R"({"specs": [{"family": "portable", "head_dim": 64, "rows": [64, 128], "keys": 64}]})";

[[noreturn]] void refuse_count() {
  throw UsageError(fmt::format("that makes more than {} specs; shorten the lists", kMostSpecs));
}

const Json& list_in(const Json& json) {
  if (!json.is_object()) return json;
  const Json* list = &json;
  for (const auto& [key, value] : json.items()) {
    if (lower_case(key) == "specs") {
      list = &value;
    } else if (lower_case(key) != "description") {
      throw UsageError(fmt::format(R"(unexpected "{}"; use "specs" and a "description", as in {})",
                                   excerpt(key), kSpecsExample));
    }
  }
  return *list;
}

std::vector<Spec> read_specs(const Json& json) {
  const Json& list = list_in(json);
  if (!list.is_array() || list.empty()) {
    throw UsageError(fmt::format("there is no list of specs; write one as in {}", kSpecsExample));
  }
  std::vector<Spec> specs;
  std::set<std::string> names;
  std::size_t number = 0;
  std::size_t count = 0;
  for (const Json& object : list) {
    within(fmt::format("spec {}", ++number), [&] {
      for (Spec& spec : expand_spec(object)) {
        if (++count > kMostSpecs) refuse_count();
        if (names.insert(spec.name).second) specs.push_back(std::move(spec));
      }
    });
  }
  return specs;
}

}  // namespace

std::vector<Spec> expand_spec(const Json& object) {
  constexpr std::size_t kMostKeys = 64;
  if (!object.is_object() || object.size() > kMostKeys) {
    throw UsageError(
        fmt::format("this {} is no spec; write one as in {}", object.type_name(), kSpecsExample));
  }
  std::vector<std::string> texts;
  std::map<std::string, std::vector<std::string_view>> axes;
  texts.reserve(object.size());
  std::size_t count = 1;
  for (const auto& [key, value] : object.items()) {
    const std::string name = fmt::format("\"{}\"", excerpt(key));
    const auto [axis, fresh] =
        axes.emplace(lower_case(key), split(texts.emplace_back(value_text(value, name)), ','));
    if (!fresh) throw UsageError(name + " is given twice; keep one");
    count *= axis->second.size();
    if (count > kMostSpecs) refuse_count();
  }
  std::vector<Spec> specs;
  for (std::size_t number = 0; number < count; ++number) {
    compile::Fields fields;
    std::size_t span = count;
    for (const auto& [key, values] : axes) {
      span /= values.size();
      fields.emplace(key, values[number / span % values.size()]);
    }
    try {
      specs.push_back(compile::make_spec(std::move(fields)));
    } catch (const BadValue& complaint) {
      throw UsageError(complaint.what());
    }
  }
  return specs;
}

std::vector<Spec> load_specs(const std::string& name_or_path) {
  const compile::Files& files = compile::embedded_files();
  const auto built_in = files.find(fmt::format("configs/specs/{}.json", lower_case(name_or_path)));
  const std::string text =
      built_in != files.end()
          ? std::string(built_in->second)
          : read_text("specs", name_or_path, 1,
                      "give a JSON file, or use default, hopper or portable", "use lists");
  return within(excerpt(name_or_path),
                [&] { return read_specs(parse_json(text, "a list of specs", kSpecsExample)); });
}

}  // namespace fmha
