// The text of a result file, whose keys configs/result.schema.json describes.
#pragma once

#include <string>

#include "results/record.hpp"

namespace fmha {

// Each is one JSON object on one line.
std::string run_json(const RunRecord& run);
std::string result_json(const RunRecord& run, const Result& result);

// ck_tile's flat object and a newline; empty for a case that was refused.
std::string ck_json(const Result& result);

}  // namespace fmha
