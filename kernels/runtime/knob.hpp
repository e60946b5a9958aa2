#pragma once
#include <cstdlib>
// TEMPORARY
#define KNOB(name, value)                                                                       \
  ([] {                                                                                         \
    static const float v = std::getenv(name) ? static_cast<float>(std::atof(std::getenv(name))) \
                                             : static_cast<float>(value);                       \
    return v;                                                                                   \
  }())
