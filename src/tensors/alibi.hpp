#pragma once

#include <cstdint>
#include <vector>

namespace fmha {

// The slopes of Press, Smith and Lewis, "Train Short, Test Long". For n heads, a power of two, they
// are 2^(-8/n), 2^(-16/n), ... 2^-8. Heads beyond n take every other slope of 2 n heads.
std::vector<float> alibi_slopes(std::int64_t heads);

}  // namespace fmha
