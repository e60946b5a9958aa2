// The runs on each side of a comparison. Everything here throws UsageError.
#pragma once

#include <string>

#include "compare/cases.hpp"

namespace fmha::gate {

// `list` is a result file, or several with commas between them. Also throws BadResultFile.
Runs read_side(const std::string& list);

// The backend of that name, as the file spells it.
std::string find_peer(const SavedRun& run, const std::string& name);

// Both must have the same device and method.
void check_comparable(const SavedRun& first, const SavedRun& run);

}  // namespace fmha::gate
