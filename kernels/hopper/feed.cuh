#pragma once

#include "hopper/tma.cuh"

namespace fmha::kernels::hopper {

// Tiles that one thread loads and all consumers read, in one order. Lives in shared memory, apart
// from the tiles.
template <int Slots, int SlotBytes>
struct Feed : Ring<Slots> {
  using Slot = Cursor<Slots>;
  using Storage = unsigned char[Slots][SlotBytes];

  template <class Tile>
  static FMHA_DEVICE Tile tile(const Storage& storage, Slot slot) {
    static_assert(Tile::kBytes <= SlotBytes);
    return {shared_address(storage) + slot.slot() * SlotBytes};
  }

  // The slot is full once `more_bytes` have also come, which the caller loads.
  template <class Tile, int Box = 0>
  FMHA_DEVICE Slot load(const Storage& storage, Slot& cursor, const TensorMap& map, Origin origin,
                        int more_bytes = 0) const {
    const Slot slot = this->wait_empty(cursor);
    this->full(slot).expect(Tile::kBytes + more_bytes);
    load_tile<Box>(tile<Tile>(storage, slot), map, origin, this->full(slot));
    return slot;
  }

  // For a tile that lies in global memory as it does here.
  template <class Tile>
  FMHA_DEVICE void load(const Storage& storage, Slot& cursor, const void* source) const {
    const Slot slot = this->wait_empty(cursor);
    this->full(slot).expect(Tile::kBytes);
    load_bytes(tile<Tile>(storage, slot).address, source, Tile::kBytes, this->full(slot));
  }
};

}  // namespace fmha::kernels::hopper
