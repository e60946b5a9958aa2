// The GPU twin works on a slice of the KV heads at a time, which bounds the memory that it needs.
#pragma once

#include "reference/layout.hpp"

namespace fmha::reference::gpu {

inline constexpr double kSliceBytes = 0x1p31;
inline constexpr std::size_t kAlignment = 256;  // of each buffer on the device

inline constexpr int kOwnRows = 64;  // of a task
inline constexpr int kSquare = 8;    // inputs on the device are padded to this many rows
inline constexpr int kPanel = 32;    // and columns

inline Index pitch_of(Index columns) { return tile_count(columns, kPanel) * kPanel; }

// How many KV heads, with their query heads, fit in `bytes` of device memory. At least 1.
Index slice_length(const Attention& attention, Passes passes, double bytes);

// The most device memory that a slice of that length takes, with all of the pattern's tensor.
std::int64_t slice_device_bytes(const Attention& attention, Passes passes, Index length);

// A tile of a head's queries, or of its keys.
struct Task {
  Head head;
  Range own;
  Range met;  // holds the keys that they see, or the queries that see them
};

// For the first `members` query heads of each of some KV heads, which count through the batch.
// The longest come first, so that the last blocks to start are soon done.
std::vector<Task> tasks_of(const Layout& layout, Range kv_heads, Index members, Axis axis);

// One query of all the heads of a group, and its list.
struct ListTask {
  Index first_head = 0;  // in `heads`
  Index query = 0;
  Range keys;  // in `keys`
};

// Those of some KV heads.
struct ListWork {
  ListWork(const Layout& layout, Range kv_heads);

  std::vector<Head> heads;
  std::vector<std::int32_t> keys;
  std::vector<ListTask> tasks;
};

inline constexpr std::size_t kTermBytes = 16;  // of a listed score in one output

// How many ListTasks of each KV head have their terms on the device at once.
Index list_batch(Index queries, Index group, Index length);

// gpu_forward and gpu_backward, with a given size of slice.
Forward sliced_forward(const Attention& attention, double slice_bytes);
Backward sliced_backward(const Attention& attention, const Forward& forward, double slice_bytes);

}  // namespace fmha::reference::gpu
