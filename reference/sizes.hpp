// What follows from a problem's sizes alone. Byte counts are doubles, so that they cannot overflow.
#pragma once

#include "reference/reference.hpp"

namespace fmha::reference {

// Throws std::invalid_argument, naming the sizes or the feature at fault.
void check_sizes(const Attention& attention);

// The same for a bias or a mask that has `columns` for every query of every head.
void check_matrix(const Attention& attention, std::int64_t columns);

// From the first byte of the pattern's tensor to its last.
double pattern_bytes(const Attention& attention);

// For each row of Q and of K.
double profile_bytes(const Attention& attention);

// Of the sorted lists of one KV head in one batch entry.
double list_bytes(const Attention& attention);

// The results, and the facts about each row that Setup and backward keep.
double common_host_bytes(const Attention& attention, Passes passes);

std::int64_t saturate(double bytes);

}  // namespace fmha::reference
