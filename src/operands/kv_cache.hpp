// From keys in order to a cache as a backend gets it, and back.
#pragma once

#include "operands/operands.hpp"

namespace fmha {

// K and V hold all their keys. This fills the block table and the index, moves the keys that are to
// be appended into their own tensors, and leaves poison in their place.
void prepare_cache(Operands& operands);

// K or V as with_keys_in_order() has it. Where keys are appended, they are those of `appended`.
Tensor keys_in_order(const Operands& operands, Role role, const Tensor* appended);

}  // namespace fmha
