// The text of a result file, whose keys configs/result.schema.json describes.
#pragma once

#include <string>

#include "results/record.hpp"

namespace fmha {

// Each is one JSON object on one line.
std::string run_json(const RunRecord& run);
std::string result_json(const RunRecord& run, const Result& result);

}  // namespace fmha
