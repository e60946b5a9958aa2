#include "report/json.hpp"

#include <cmath>

namespace fmha::reports {
namespace {

void drop_absent_members(Json& json) {
  if (!json.is_structured()) return;
  for (auto item = json.begin(); item != json.end();) {
    drop_absent_members(*item);
    const bool absent =
        item->is_null() || (item->is_number_float() && !std::isfinite(item->get<double>()));
    item = absent && json.is_object() ? json.erase(item) : std::next(item);
  }
}

}  // namespace

// A path may hold bytes that are not UTF-8. In a page, "</script" and "<!--" would act even inside
// a string.
std::string json_text(Json json) {
  drop_absent_members(json);
  std::string text;
  for (const char c : json.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    if (c == '<') {
      text += "\\u003c";
    } else {
      text += c;
    }
  }
  return text;
}

}  // namespace fmha::reports
