#include "fuzz/shrink.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <set>

#include "operands/roles.hpp"
#include "problem/length_list.hpp"
#include "problem/text.hpp"

namespace fmha::fuzzing {
namespace {

// A flag that holds one or more sizes.
struct Knob {
  const char* flag;
  std::int64_t least, unit;
};

constexpr Knob kKnobs[] = {{"b", 1, 1},
                           {"h_k", 1, 1},
                           {"h", 1, 1},
                           {"q_eff_lens", 0, 1},
                           {"kv_eff_lens", 0, 1},
                           {"s", 0, 1},
                           {"s_k", 0, 1},
                           {"s_qpad", 0, 1},
                           {"s_kpad", 0, 1},
                           {"d", 8, 8},
                           {"d_v", 8, 8},
                           {"chunk", 1, 1},
                           {"topk", 1, 1},
                           {"num_splits", 1, 1},
                           {"page_block_size", 1, 1},
                           {"shared_prefix", 1, 1},
                           {"s_knew", 1, 1},
                           {"rotary_dim", 2, 2}};

// Their defaults are large, or no simpler than another value.
const std::set<std::string> kKept = {"direction", "b", "h", "s", "d"};

using Sizes = std::vector<std::int64_t>;

Sizes read(const Recipe& recipe, const Knob& knob) {
  if (!recipe.contains(knob.flag)) return {};
  const std::string& text = recipe.at(knob.flag);
  return is_length_list(text) ? parse_lengths(text) : Sizes{parse_integer(text, -1, kMaxSize)};
}

bool is_list(const Recipe& recipe, const Knob& knob) {
  return recipe.contains(knob.flag) && is_length_list(recipe.at(knob.flag));
}

void write(Recipe& recipe, const Knob& knob, const Sizes& sizes) {
  const bool list_of_one = sizes.size() == 1 && is_list(recipe, knob);
  recipe[knob.flag] = fmt::format("{}{}", fmt::join(sizes, ":"), list_of_one ? ":" : "");
}

Recipe without_sequences(Recipe recipe, std::int64_t count, std::int64_t first, std::int64_t end) {
  for (const Knob& knob : kKnobs) {
    if (!is_list(recipe, knob)) continue;
    Sizes sizes = read(recipe, knob);
    if (std::ssize(sizes) != count) continue;
    sizes.erase(sizes.begin() + first, sizes.begin() + end);
    write(recipe, knob, sizes);
  }
  if (recipe.contains("b")) recipe["b"] = std::to_string(count - (end - first));
  return recipe;
}

class Shrinker {
 public:
  Shrinker(const Finding& failure, const Target& target, const Pins& pins, const Checker& check,
           Effort effort)
      : target_(target), pins_(pins), check_(check), effort_(effort), state_{failure} {
    // Dispatch might hand a smaller problem to a sound kernel.
    const auto ran = [&](const fmha_kernel_info& one) { return one.name == failure.result.kernel; };
    kernel_ =
        std::ranges::any_of(target.kernels, ran) ? failure.result.kernel : failure.subject.kernel;
    tried_.insert(recipe());
  }

  Shrunk run() {
    for (Recipe before; before != recipe();) {
      before = recipe();
      drop_heads();
      drop_sequences();
      drop_flags();
      for (const Knob& knob : kKnobs) lower(knob);
      simplify_mask();
    }
    state_.minimal = !gave_up_;
    return state_;
  }

 private:
  const Recipe& recipe() const { return state_.smallest.subject.recipe; }
  const Problem& problem() const { return state_.smallest.subject.problem; }

  // Adopts the candidate if it fails in the same way.
  bool attempt(Recipe candidate) {
    for (const auto& [flag, values] : pins_) candidate[flag] = recipe().at(flag);
    if (gave_up_ || !tried_.insert(candidate).second) return false;
    Case one = make_case(target_, std::move(candidate), kernel_);
    if (why_invalid(one.problem) || tensor_bytes(one.problem) > 2 * tensor_bytes(problem()) + 1e5)
      return false;
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
    gave_up_ = state_.runs == effort_.runs || spent.count() > effort_.seconds;
    if (gave_up_) return false;
    ++state_.runs;
    Result result = check_(one);
    if (result.status != state_.smallest.result.status) return false;
    state_.smallest.subject = std::move(one);
    state_.smallest.result = std::move(result);
    return true;
  }

  // An empty value takes the flag out.
  bool attempt_change(const Recipe& changes) {
    Recipe candidate = recipe();
    for (const auto& [flag, value] : changes) {
      candidate[flag] = value;
      if (value.empty()) candidate.erase(flag);
    }
    return attempt(std::move(candidate));
  }

  void drop_heads() {
    if (attempt_change({{"h", "1"}, {"h_k", ""}}) || problem().h == problem().h_k) return;
    if (attempt_change({{"h", "2"}, {"h_k", "1"}})) return;
    attempt_change({{"h", std::to_string(problem().h / problem().h_k)}, {"h_k", "1"}});
  }

  void drop_sequences() {
    const bool listed =
        std::ranges::any_of(kKnobs, [&](auto& knob) { return is_list(recipe(), knob); });
    if (!listed || pins_.contains("b")) return;
    for (std::int64_t run = problem().b / 2; run > 0; run /= 2) {
      for (std::int64_t first = 0; first + run <= problem().b && run < problem().b && !gave_up_;) {
        const std::int64_t count = problem().b;
        attempt(without_sequences(recipe(), count, first, first + run));
        if (problem().b == count) first += run;
      }
    }
    if (problem().b > 1 || !problem().group_mode) return;
    attempt_change({{"b", "1"},
                    {"s", std::to_string(problem().s)},
                    {"s_k", std::to_string(problem().s_k)},
                    {"s_qpad", ""},
                    {"s_kpad", ""}});
  }

  // All at once first: most faults need none of them.
  void drop_flags() {
    Recipe optional;
    for (const auto& [flag, value] : recipe()) {
      if (!kKept.contains(flag)) optional[flag] = "";
    }
    Recipe features = optional;
    for (const char* flag : {"prec", "h_k", "s_k", "d_v"}) features.erase(flag);
    attempt_change(features);
    for (const auto& change : optional) attempt_change({change});
    // A kernel that widens 8-bit inputs takes bf16, and not the default.
    if (is_8_bit(problem().prec)) attempt_change({{"prec", "bf16"}});
  }

  // Steps of a power of two keep a length where it is within its tile.
  void descend(std::int64_t value, std::int64_t least, std::int64_t unit, auto attempt_with) {
    for (const std::int64_t small : {least, least + unit}) {
      if (small >= value || attempt_with(small)) return;
    }
    const auto most = std::bit_floor<std::uint64_t>((value - least) / unit);
    for (std::int64_t step = static_cast<std::int64_t>(most) * unit; step >= unit; step /= 2) {
      while (value - step >= least && attempt_with(value - step)) value -= step;
    }
  }

  // The keys of a grid go by whole rows.
  std::int64_t unit_of(const Knob& knob) const {
    const std::string_view flag = knob.flag;
    const bool of_keys =
        flag == "s_k" || flag == "kv_eff_lens" || (flag == "s" && !recipe().contains("s_k"));
    return of_keys && problem().mask.pattern == Pattern::kNear ? problem().mask.size : knob.unit;
  }

  void lower(const Knob& knob) {
    if (pins_.contains(knob.flag)) return;
    for (std::size_t i = 0; i < read(recipe(), knob).size(); ++i) {
      descend(read(recipe(), knob)[i], knob.least, unit_of(knob), [&](std::int64_t size) {
        Recipe candidate = recipe();
        Sizes sizes = read(candidate, knob);
        sizes[i] = size;
        write(candidate, knob, sizes);
        return attempt(std::move(candidate));
      });
    }
  }

  void simplify_mask() {
    if (!recipe().contains("mask") || recipe().at("mask") == "1") return;
    if (attempt_change({{"mask", "1"}}) || attempt_change({{"mask", "2"}})) return;
    if (!has_own_pattern(problem().mask)) {
      lower_in_mask(&Mask::sink_keys, 0);
      lower_in_mask(&Mask::left, -1);
      return lower_in_mask(&Mask::right, -1);
    }
    attempt_in_mask(&Mask::share, 0.0);
    lower_in_mask(&Mask::size, 1);
    lower_in_mask(&Mask::inner, 1);
  }

  template <class Number>
  bool attempt_in_mask(Number Mask::*field, Number value) {
    Mask mask = problem().mask;
    mask.*field = value;
    return attempt_change({{"mask", to_text(mask)}});
  }

  void lower_in_mask(std::int64_t Mask::*field, std::int64_t least) {
    descend(problem().mask.*field, least, 1,
            [&](std::int64_t value) { return attempt_in_mask(field, value); });
  }

  const Target& target_;
  const Pins& pins_;
  const Checker& check_;
  Effort effort_;
  Shrunk state_;
  std::string kernel_;
  std::set<Recipe> tried_;
  bool gave_up_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

Shrunk shrink(const Finding& failure, const Target& target, const Pins& pins, const Checker& check,
              Effort effort) {
  return Shrinker(failure, target, pins, check, effort).run();
}

}  // namespace fmha::fuzzing
