#pragma once

#include "hopper/params.hpp"
#include "sm90/tma.cuh"

namespace fmha::kernels::hopper {

// Tiles that one thread loads and all consumers read, in one order. Lives in shared memory, apart
// from the tiles.
//
// racecheck follows plain bulk copies, and sees a lane's loads ordered before one only if that lane
// arrives by itself. So where both meet in a slot, the barriers count lanes and not warps.
template <int Slots, int SlotBytes, bool CountsLanes = false>
struct Pipeline : Ring<Slots> {
  using Slot = Cursor<Slots>;
  using Storage = unsigned char[Slots][SlotBytes];

  FMHA_DEVICE void init(int fillers, int warps) {
    Ring<Slots>::init(fillers, CountsLanes ? warps * kLanes : warps);
  }

  FMHA_DEVICE void release(Slot slot) const {
    if constexpr (CountsLanes) {
      this->empty(slot).arrive_for_lanes();
    } else {
      Ring<Slots>::release(slot);
    }
  }

  FMHA_DEVICE void release_after_loads(Slot slot) const {
    if constexpr (CountsLanes) {
      fence_async_proxy();
      this->empty(slot).arrive();
    } else {
      Ring<Slots>::release_after_loads(slot);
    }
  }

  template <class Tile>
  static FMHA_DEVICE Tile tile(const Storage& storage, Slot slot) {
    static_assert(Tile::kBytes <= SlotBytes);
    return {shared_address(storage) + slot.slot() * SlotBytes};
  }

  // The slot is full once `more_bytes` have also come, which the caller loads.
  template <class Tile, int Box = 0, class... Policy>
  FMHA_DEVICE Slot load(const Storage& storage, Slot& cursor, const TensorMap& map, Origin origin,
                        int more_bytes = 0, Policy... policy) const {
    const Slot slot = this->wait_empty(cursor);
    this->full(slot).expect(Tile::kBytes + more_bytes);
    load_tile<Box>(tile<Tile>(storage, slot), map, origin, this->full(slot), policy...);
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
