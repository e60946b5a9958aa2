// The 8-bit forward's copy of V, in the workspace. wgmma cannot transpose 8-bit factors, so the
// copy is a row of slabs, each of which has 32 keys side by side for every column of V.
#pragma once

#include "hopper/agenda.hpp"

namespace fmha::kernels::hopper {

// Lists the strips that the agenda's work reads, in the order of their first use. Gives each work
// its first slab, and a gate that opens once its KV head is copied.
void add_strips(const fmha_problem& problem, const Design& design, Agenda& agenda);

}  // namespace fmha::kernels::hopper
