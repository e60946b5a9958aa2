// What the host and the latent kernels agree on. Rows are packed as in the decode kernel, whose
// second launch also combines the splits.
#pragma once

#include "decode/params.hpp"
#include "sm90/params.hpp"

namespace fmha::kernels::latent {

using namespace sm90;  // NOLINT(google-build-using-namespace): the family is written in it

inline constexpr int kBlockRows = 64;
inline constexpr int kKeys = 64;  // of a step
inline constexpr int kValueDim = 512;
inline constexpr int kFeeders = 4;  // warps
inline constexpr int kFedRows = kKeys / kFeeders;

// Tiles have many rows and mostly few splits. Instructions bound their combine, so a single warp
// takes a row.
inline constexpr int kCombineWarps = 8;
inline constexpr int kCombineBlocks = 2;  // on an SM
inline constexpr int kCombineFanIn = 4;
inline constexpr int kCombineFours = 4;

struct LatentTile {
  int head_dim = 0;
  int value_dim = 0;
  int rows = 0;  // 128 is a cluster of two blocks, which share their loads
  int keys = 0;
  int gathers = 0;     // 1 copies keys row by row, and so takes lists and any page. Otherwise TMA
  int own_values = 0;  // 1 loads a V that is not in K
  int scaled = 0;      // 1 takes the rows of `fp8_latent`
};

// Where it exists it takes the schedule's place: see dealer.cuh.
struct Deal {
  bool exists = false;
  Divisor gangs;
  Divisor ways;     // the whole gangs for each KV head of all sequences, if it has any
  Divisor members;  // of a gang: the tiles of a sequence's KV head
  int lead = 0;     // the steps that it costs to start and end a tile

  static constexpr int kMostHeads = 384;  // KV heads of all sequences: a thread takes each

  // A worker's first and last job may be splits.
  FMHA_HOST_DEVICE int workers() const { return gangs.value() * members.value(); }
  FMHA_HOST_DEVICE int partials() const { return 2 * workers(); }
};

struct Params : decode::Params {
  TensorMap key_map, value_map;
  Deal deal;
  schedule::Found* splits;  // for the combine
  int entry_rows;           // from one of the cache's entries to the next, in those maps
  int run_rows;             // of their boxes
};

}  // namespace fmha::kernels::latent
