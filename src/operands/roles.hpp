// The tensors that a problem has: their names, shapes and padding.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "problem/problem.hpp"
#include "tensors/padding.hpp"

namespace fmha {

// An input's number is also its random stream, so new roles go at the end.
enum class Role {
  kQ,
  kK,
  kV,
  kO,
  kLse,
  kDo,
  kDq,
  kDk,
  kDv,
  kBias,
  kDbias,
  kSlopes,
  kDropState,
  kScales,
  kBlockTable,
  kCacheIndex,
  kKNew,
  kVNew,
  kRotaryCos,
  kRotarySin,
  // The rows that a backend has appended to K and to V, as b, h_k, s_knew, or where the counts
  // differ as 1, h_k and all of them. It never sees these.
  kKCache,
  kVCache,
  kCuSeqlensQ,
  kCuSeqlensK,
  kSeqlensQ,
  kSeqlensK,
  kCuSeqlensNew,
  kSeqlensNew,
  // What multiplies a tensor's entry in kScales, under a -qscale other than pt.
  kQScales,
  kKScales,
  kVScales,
  kSinks,
  kDsinks,
  kMask,    // of a tree, of blocks, or of a file's scores
  kIndices  // the lists of -topk
};

inline bool is_one_of(Role role, std::initializer_list<Role> roles) {
  return std::ranges::count(roles, role) > 0;
}

const char* name_of(Role role);

// The input that holds V. Under -v_in_k a problem has no kV, kVNew, kVCache, kVScales or kDv.
inline Role values_of(const Problem& problem) { return problem.v_in_k ? Role::kK : Role::kV; }

std::vector<Role> inputs_of(const Problem& problem);
std::vector<Role> outputs_of(const Problem& problem);
std::vector<Role> roles_of(const Problem& problem);     // both
std::vector<Role> appended_of(const Problem& problem);  // of kKCache and kVCache
std::vector<Role> lengths_of(const Problem& problem);   // the inputs that hold lengths, or none

// The role that holds the factors of Q's, K's or V's scale, where it has several.
std::optional<Role> factors_of(const Problem& problem, Role role);

// Several scales of a tensor, by sequence, head and block of rows.
struct ScaleGrid {
  std::int64_t sequences = 1, heads = 1, blocks = 1;
  std::int64_t block_rows = kMaxSize;

  // `head` is one of the tensor's `tensor_heads`, of which a group may share a scale.
  std::int64_t index(std::int64_t sequence, std::int64_t head, std::int64_t tensor_heads,
                     std::int64_t row) const {
    return (sequence * heads + head / (tensor_heads / heads)) * blocks + row / block_rows;
  }
};

// For Q, K or V with factors. Those of pages are here as if the keys lay in order.
ScaleGrid scale_grid(const Problem& problem, Role role);

bool has_alibi(const Problem& problem);
bool has_mask_tensor(const Problem& problem);

// Style::kAsInit for a tensor that -init-style does not fill.
Style style_of(const Problem& problem, Role role);

// As a backend gets it: with pages or slots, K and V are the whole cache. Its scale is left at 1.
Shape shape_of(const Problem& problem, Role role);

// As a backend gets them: those of its shape or of its view in a packed buffer, but 0 along an axis
// over which a bias, the slopes or the mask are shared.
Strides strides_of(const Problem& problem, Role role);

// The tensors that lie in one buffer with this one under -qkv_packed, in order and itself included.
std::vector<Role> packed_with(const Problem& problem, Role role);

// Where a tensor lies in its buffer: `width` bytes from `offset` on, of every `pitch`. A buffer is
// known by the first of its tensors.
struct BufferView {
  Role buffer;
  std::size_t buffer_bytes;
  std::size_t offset, width, pitch;

  bool is_whole() const { return width == pitch; }
};

BufferView view_of(const Problem& problem, Role role);

// The memory that all of them take, on the host or on a device.
double tensor_bytes(const Problem& problem);

// Past a sequence's keys a bias is padding, but its gradient counts, and is 0.
Padding padding_of(const Problem& problem, Role role);

// For a tensor of that role which is stored with another number of columns.
Padding padding_of(const Problem& problem, Role role, const Shape& stored);

}  // namespace fmha
