// Lets several backends take turns at the timer, so that drift in clock or heat touches all alike.
#pragma once

#include <optional>
#include <vector>

namespace fmha {

struct Round {
  int launches = 0;
  bool last = false;
};

class Racer {
 public:
  virtual ~Racer() = default;

  virtual bool running() const = 0;  // false once it has dropped out
  virtual const std::vector<double>& samples() const = 0;
  virtual void take(Round round) = 0;  // adds a sample per launch, or drops out
};

// Gives every racer `repeat` samples, or with none as many as it takes for all medians to settle.
// Who goes first moves on by one each round.
void race(const std::vector<Racer*>& racers, std::optional<int> repeat);

}  // namespace fmha
