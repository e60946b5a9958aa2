// RoPE on a problem's operands.
#pragma once

#include <functional>
#include <span>

#include "operands/operands.hpp"

namespace fmha {

// Every position and pair has a random angle. Under a model's frequencies the last pairs hardly
// turn, and a fault in them would not show.
void fill_rotary_tables(Operands& operands);

// Calls `visit`, on all cores, with each row that counts of Q or of the new keys: its stored
// numbers, turned and not yet rounded.
void for_each_turned_row(const Operands& operands, Role role,
                         const std::function<void(std::int64_t, std::span<const double>)>& visit);

// Q or the new keys after RoPE and its one rounding.
Tensor rotated(const Operands& operands, Role role);

}  // namespace fmha
