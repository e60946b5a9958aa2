// From keys in order to a cache as a backend gets it, and back.
#pragma once

#include "operands/operands.hpp"

namespace fmha {

// The block table and the index.
void fill_cache_tables(Operands& operands);

// K and V hold all their keys, and RoPE has its tables. This fills the cache's, makes the prefix
// equal, moves the keys that are to be appended into their own tensors, and leaves poison in their
// place.
void prepare_cache(Operands& operands);

// What a backend is to make of Role::kKCache or Role::kVCache, or would without RoPE.
enum class Rope { kApplied, kLeftOut };
Tensor rows_to_append(const Operands& operands, Role role, Rope rope);

// K or V as with_keys_in_order() has it. Where keys are appended, they are those of `appended`,
// which is laid out as Role::kKCache.
Tensor keys_in_order(const Operands& operands, Role role, const Tensor* appended);

}  // namespace fmha
