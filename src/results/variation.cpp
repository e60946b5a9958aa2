#include "results/variation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "problem/flags.hpp"

namespace fmha {

Variation::Variation(const std::vector<Problem>& problems) {
  struct Spread {
    bool varies = false, notable = false;
    std::size_t width = 0;
  };
  const std::vector<Label> first = labels(problems.front());
  std::vector<Spread> spreads(first.size());
  for (const Problem& problem : problems) {
    const std::vector<Label> all = labels(problem);
    for (std::size_t i = 0; i < all.size(); ++i) {
      spreads[i].varies |= all[i].text != first[i].text;
      spreads[i].notable |= all[i].notable;
      spreads[i].width = std::max(spreads[i].width, all[i].text.size());
    }
  }

  columns_ = {{"dir", Align::kLeft, spreads[0].width}};
  varying_ = {0};
  for (std::size_t i = 1; i < first.size(); ++i) {
    const auto& [name, text, notable] = first[i];
    if (spreads[i].varies && spreads[i].notable) {
      columns_.push_back({std::string(name), Align::kRight, spreads[i].width});
      varying_.push_back(i);
    } else if (spreads[i].notable || name == "prec" || name == "mask") {
      shared_ += fmt::format("{}-{}={}", shared_.empty() ? "" : " ", name, text);
    }
  }
}

Cells Variation::cells(const Problem& problem) const {
  const std::vector<Label> all = labels(problem);
  Cells cells;
  for (const std::size_t i : varying_) cells.push_back(all[i].text);
  return cells;
}

std::string Variation::heading(const Problem& problem) const {
  const std::vector<Label> all = labels(problem);
  std::string line = all[0].text;
  for (const std::size_t i : varying_) {
    if (i > 0 && all[i].notable) line += fmt::format(" -{}={}", all[i].name, all[i].text);
  }
  return line;
}

}  // namespace fmha
