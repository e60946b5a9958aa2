#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace fmha::reports {

using Json = nlohmann::ordered_json;

// On one line, and fit for a page's script element. Members that are null or not finite are left
// out.
std::string json_text(Json json);

}  // namespace fmha::reports
