#include "compile/source.hpp"

#include <fmt/core.h>

#include <climits>

#include "jit/nvrtc.hpp"
#include "jit/sources.hpp"

namespace fmha::compile {
namespace {

constexpr std::string_view kElements[] = {"kFp16", "kBf16", "kE4m3", "kE5m2"};

std::string tile_fields(const Spec& spec) {
  std::string text;
  const auto set = [&](std::string_view member, int value) {
    if (!member.empty()) text += fmt::format("  tile.{} = {};\n", member, value);
  };
  for (const Size& size : spec.design->sizes) set(size.member, spec[size.key]);
  set(spec.design->switched_on, 1);
  return text;
}

}  // namespace

std::string source_of(const Spec& spec) {
  // The builder checks shared memory itself, and can then say by how much it is exceeded.
  const Fields values = {{"name", spec.name},
                         {"element", std::string(kElements[spec.type])},
                         {"description", "{}"},
                         {"shared_limit", std::to_string(INT_MAX)},
                         {"tile_fields", tile_fields(spec)},
                         {"tile_tma", spec.design->switched_on == "tma" ? "1" : "0"},
                         {"tile_value_dim", std::to_string(spec["value_dim"])}};
  std::string text(kernels::jit::kernel_sources().at(spec.design->source));
  for (std::size_t open = text.find('@'); open != std::string::npos; open = text.find('@', open)) {
    const std::size_t length = text.find('@', open + 1) - open - 1;
    text.replace(open, length + 2, values.at(text.substr(open + 1, length)));
  }
  return kernels::jit::translation_unit(spec.name, text);
}

}  // namespace fmha::compile
