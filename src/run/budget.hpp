// Refuses a case that cannot fit, before any of it is allocated.
#pragma once

#include <map>

#include "device/device.hpp"

namespace fmha {

class Budget {
 public:
  // Sums are doubles, because a hopeless request may not fit in an integer.
  void add(Device& device, double bytes) { needs_[&device] += bytes; }

  // Throws OutOfMemory with the bytes needed and the bytes free.
  void enforce() const;

 private:
  std::map<Device*, double> needs_;
};

}  // namespace fmha
