// The findings as a table and as JSON.
#pragma once

#include <string>
#include <vector>

#include "results/layout.hpp"
#include "results/record.hpp"
#include "selftest/selftest.hpp"

namespace fmha::selftest {

// A few words on which check failed a result, such as "dq gain 0.71"; empty if none did.
std::string caught_by(const Result& result);

// One row for each fault, with a column for each precision. They have all 16 bits, or all 8.
class Table {
 public:
  Table(const RunRecord& run, std::vector<Precision> precisions, bool verbose);

  std::string titles() const;
  std::string rows(const Findings& found) const;  // and what went wrong with any control

 private:
  std::string row(const std::vector<const Finding*>& of_one_fault) const;

  const RunRecord& run_;
  std::vector<Precision> precisions_;
  bool verbose_;
  std::size_t rival_count_;
  std::vector<Column> columns_;
};

std::string legend();
std::string totals(const std::vector<Precision>& precisions, const Findings& found);

std::string to_json(const RunRecord& run, const std::vector<Precision>& precisions,
                    const Findings& found);

}  // namespace fmha::selftest
