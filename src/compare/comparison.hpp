// The verdict on each case. docs/guide/regressions.md has the rules.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compare/cases.hpp"

namespace fmha::gate {

// Worst first.
enum class Verdict { kBroken, kMissing, kSlower, kUnsure, kSame, kFaster, kNew, kUntimed };

inline bool is_regression(Verdict verdict) { return verdict <= Verdict::kSlower; }

// NEW's time over BASE's.
struct Ratio {
  double value, low, high;
};

struct Row {
  CaseKey key;
  Verdict verdict = Verdict::kUntimed;
  std::string remark = {};
  std::optional<Ratio> ratio = {};
  double base = 0, fresh = 0;  // with a ratio: milliseconds, or multiples of the peer's time
  bool throttled = false;      // so those are first deciles, and not medians
  int reruns = 0;
};

struct Rules {
  double threshold = 3;  // per cent
  std::string peer = {};
};

struct Comparison {
  Rules rules;
  std::vector<Row> rows;      // worst first
  std::optional<Ratio> mean;  // geometric
  std::vector<std::string> notes;

  bool regresses() const { return !rows.empty() && is_regression(rows.front().verdict); }
  bool passes() const { return rows.empty() || rows.front().verdict > Verdict::kUnsure; }
};

struct Retimed {
  std::optional<Result> result = {}, peer = {};
  std::string why_not = {};  // where there is no result
};

// Times each of them once more, all in one fresh process.
using Retimer = std::function<std::vector<Retimed>(const std::vector<Entry>& suspects)>;

// With no `retimer`, the files decide alone.
Comparison compare(const Runs& base, const Runs& fresh, const Rules& rules,
                   const Retimer& retimer = {});

}  // namespace fmha::gate
