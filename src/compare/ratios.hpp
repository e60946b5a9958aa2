#pragma once

#include <array>
#include <vector>

#include "compare/comparison.hpp"
#include "compare/noise.hpp"

namespace fmha::gate {

// The cases that have a time on both sides. They are judged together, since they share their noise
// and the chance of a false alarm.
class Ratios {
 public:
  explicit Ratios(const Rules& rules);

  // Whether it is such a case.
  bool add(const Case& one);

  // Times suspects again for as long as that may change a verdict.
  void settle(const Retimer& retimer);

  void report(Comparison& comparison);

 private:
  static constexpr int kMostReruns = 4;

  struct Member {
    Row row;
    Entry entry;          // its last in NEW
    bool relative;        // to the peer
    bool closed = false;  // a rerun gave no time
    double margin = 0;    // half the width of its interval
  };

  bool add(const Case& one, bool relative);
  static std::optional<Observation> time_of(const Member& member, const Result& result,
                                            const Result* peer, const void* run);
  double tail() const;
  void weigh();
  bool is_suspect(std::size_t i, bool most_are_slower) const;
  void take(std::size_t i, const Retimed& answer, const void* run);
  bool is_settled(std::size_t i) const;
  Row row_of(std::size_t i) const;

  std::string peer_;
  double limit_;  // the threshold, as a logarithm
  std::vector<Member> members_;
  std::vector<Series> series_;  // in the same order, as are the estimates
  Estimates estimates_;
  std::array<char, kMostReruns> rounds_{};  // their addresses name the processes of the reruns
};

}  // namespace fmha::gate
