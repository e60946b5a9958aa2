#include "fuzz/handover.hpp"

#include <algorithm>

#include "problem/bounds.hpp"
#include "run/plan.hpp"

namespace fmha::fuzzing {

void draw_handover(Recipe& recipe, const fmha_backend& backend, Dice& dice) {
  const auto offer = [&](const char* flag, const std::string& text) {
    if (!recipe.try_emplace(flag, text).second) return;
    const Problem problem = make_problem(recipe);
    if (why_invalid(problem) || why_unable(backend, problem)) recipe.erase(flag);
  };
  if (dice.chance(0.45)) offer("lengths", dice.among({"host", "device"}));
  if (dice.chance(0.2)) {
    const LengthBounds tight = length_bounds(make_problem(recipe));
    for (const auto& [flag, least] :
         {std::pair("max_s", tight.queries), std::pair("max_s_k", tight.keys),
          std::pair("max_total_k", tight.total_keys)}) {
      const auto slack = static_cast<std::int64_t>(dice.spread(1, 3000));
      if (dice.chance(0.7)) offer(flag, std::to_string(std::min(least + slack, kMaxSize)));
    }
  }
  if (dice.chance(0.25)) {
    if (dice.chance(0.7)) offer("qkv_packed", "qkv");
    offer("qkv_packed", "kv");
  }
  if (dice.chance(0.3)) offer("align", "16");
}

}  // namespace fmha::fuzzing
