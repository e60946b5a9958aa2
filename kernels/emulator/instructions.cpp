// The layouts here share no code with the kernels', so that a mistake in either shows.
#include "emulator/instructions.hpp"

#include <atomic>
#include <bit>
#include <cmath>

#include "emulator/warp.hpp"

namespace fmha::kernels::emulator {
namespace {

struct Exchange {
  uint32_t value;
  int other = 0;
  uint32_t result = 0;
};

void read_other_lane(Warp<Exchange> warp) {
  for (int lane = 0; lane < warp.lanes; ++lane)
    warp[lane].result = warp[warp[lane].other % warp.lanes].value;
}

void vote(Warp<Exchange> warp) {
  uint32_t all = 1;
  for (int lane = 0; lane < warp.lanes; ++lane) all &= warp[lane].value;
  for (int lane = 0; lane < warp.lanes; ++lane) warp[lane].result = all;
}

struct MatrixLoad {
  bool transposed;
  uint32_t* pairs;
  uint32_t address;
};

// PTX ISA, "ldmatrix": lanes 8 m to 8 m + 7 point to the rows of matrix m, and lane l gets in
// register m the values 2 (l % 4) and the next of row l / 4. ".trans" swaps rows and columns.
void load_matrices(Warp<MatrixLoad> warp) {
  if (warp.lanes != 32) fault("ldmatrix needs 32 lanes");
  const uint16_t* rows[32];
  for (int lane = 0; lane < 32; ++lane)
    rows[lane] = static_cast<uint16_t*>(shared_memory(warp[lane].address, 16));
  for (int lane = 0; lane < 32; ++lane) {
    const MatrixLoad own = warp[lane];
#pragma GCC unroll 4
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto value = [&](int row, int column) -> uint32_t {
        return own.transposed ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
      };
      own.pairs[matrix] = value(lane / 4, lane % 4 * 2) | value(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

constexpr uint32_t kRebias = (127 - 15) << 23;  // between fp32's exponent and fp16's

// With no branch, so that a loop over it becomes vector code.
inline float widen_fp16(uint32_t bits) {
  const uint32_t rest = bits & 0x7fff;
  const auto tiny = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int>(rest)) * 0x1p-24F);
  const uint32_t normal = (rest << 13) + (rest < 0x7c00 ? kRebias : 2 * kRebias);
  const uint32_t is_tiny = rest < 0x400 ? ~0U : 0;
  return std::bit_cast<float>((tiny & is_tiny) | (normal & ~is_tiny) | (bits & 0x8000) << 16);
}

// A factor's codes in pairs along K. A line is a row of A or a column of B.
template <int Lines, int Depth>
using Pairs = uint32_t[Depth / 2][Lines];

template <int Lines, int Depth>
void widen_factor(Element type, bool flushes, const Pairs<Lines, Depth>& pairs,
                  float (&values)[Depth][Lines]) {
  const uint32_t exponent = type == Element::kFp16 ? 0x7c00 : 0x7f80;
  const uint32_t least_exponent = flushes ? 1 : 0;
  const auto widen_all = [&](auto widen_one) {
    for (int k = 0; k < Depth; ++k) {
#pragma omp simd
      for (int line = 0; line < Lines; ++line) {
        const uint32_t bits = pairs[k / 2][line] >> k % 2 * 16 & 0xffff;
        values[k][line] = widen_one((bits & exponent) < least_exponent ? 0 : bits);
      }
    }
  };
  if (type == Element::kFp16) {
    widen_all([](uint32_t bits) { return widen_fp16(bits); });
  } else {
    widen_all([](uint32_t bits) { return unpack_bf16(bits)[0]; });
  }
}

template <int Rows, int Columns, int Depth>
struct Matrices {
  float a[Depth][Rows];
  float b[Depth][Columns];
  float product[Rows][Columns];

  void multiply() {
    for (int row = 0; row < Rows; ++row) {
#pragma omp simd
      for (int column = 0; column < Columns; ++column) {
        float sum = 0;
#pragma GCC unroll 32
        for (int k = 0; k < Depth; ++k) sum += a[k][row] * b[k][column];
        product[row][column] = sum;
      }
    }
  }
};

template <class Word>
struct Product {
  float* d;
  const Word* a;
  const Word* b;
  Element type = {};  // of the pairs in a uint32_t
};

// PTX ISA, "Matrix Fragments for mma.m16n8k16 with floating point type".
void multiply_m16n8k16(Warp<Product<uint32_t>> warp) {
  if (warp.lanes != 32) fault("mma needs 32 lanes");
  Pairs<16, 16> a;
  Pairs<8, 16> b;
  for (int lane = 0; lane < 32; ++lane) {
    const Product<uint32_t> own = warp[lane];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) a[lane % 4 + i / 2 * 4][lane / 4 + i % 2 * 8] = own.a[i];
    for (int i = 0; i < 2; ++i) b[lane % 4 + i * 4][lane / 4] = own.b[i];
  }
  Matrices<16, 8, 16> m;
  widen_factor(warp[0].type, false, a, m.a);
  widen_factor(warp[0].type, false, b, m.b);
  m.multiply();
  for (int lane = 0; lane < 32; ++lane) {
    float* const sums = warp[lane].d;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) sums[i] += m.product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

// V_MFMA_F32 of one block, as AMD's matrix instruction calculator lays it out. A lane gives
// `Words` of each factor, which lie along K.
template <int Size, int Words, class Word>
void gather_mfma(Warp<Product<Word>> warp, Word (*a)[Size], Word (*b)[Size]) {
  if (warp.lanes != 64) fault("mfma needs 64 lanes");
  for (int lane = 0; lane < 64; ++lane) {
    const Product<Word> own = warp[lane];
#pragma GCC unroll 4
    for (int i = 0; i < Words; ++i) {
      a[lane / Size * Words + i][lane % Size] = own.a[i];
      b[lane / Size * Words + i][lane % Size] = own.b[i];
    }
  }
}

template <int Size, bool Flushes, class Word>
void add_mfma(Warp<Product<Word>> warp, const float (&product)[Size][Size]) {
  constexpr int kGroups = 64 / Size;
  for (int lane = 0; lane < 64; ++lane) {
    float* const sums = warp[lane].d;
#pragma GCC unroll 16
    for (int i = 0; i < Size / kGroups; ++i) {
      const float sum = sums[i] + product[(i / 4 * kGroups + lane / Size) * 4 + i % 4][lane % Size];
      sums[i] = Flushes && std::abs(sum) < 0x1p-126F ? 0 : sum;
    }
  }
}

template <int Size, int Words>
void multiply_mfma(Warp<Product<uint32_t>> warp) {
  constexpr int kDepth = 64 / Size * 2 * Words;
  constexpr bool kFlushes = Words == 2;
  Pairs<Size, kDepth> a;
  Pairs<Size, kDepth> b;
  gather_mfma<Size, Words>(warp, a, b);
  Matrices<Size, Size, kDepth> m;
  widen_factor(warp[0].type, kFlushes, a, m.a);
  widen_factor(warp[0].type, kFlushes, b, m.b);
  m.multiply();
  add_mfma<Size, kFlushes>(warp, m.product);
}

template <int Size>
void multiply_mfma_fp32(Warp<Product<float>> warp) {
  Matrices<Size, Size, 64 / Size * 4> m;
  gather_mfma<Size, 4>(warp, m.a, m.b);
  m.multiply();
  add_mfma<Size, false>(warp, m.product);
}

struct TransposedRead {
  uint32_t address;
  Vector<uint32_t, 2> pairs = {};
};

// DS_READ_B64_TR_B16: each lane reads four values. Among 16 lanes, value i of lane l then comes
// from lane 4 i + l / 4, where it was value l % 4.
void transpose_fours(Warp<TransposedRead> warp) {
  if (warp.lanes != 64) fault("a transposing read needs 64 lanes");
  for (int lane = 0; lane < 64; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const int from = lane / 16 * 16 + 4 * i + lane % 16 / 4;
      const uint32_t value = static_cast<uint16_t*>(shared_memory(warp[from].address, 8))[lane % 4];
      warp[lane].pairs[i / 2] |= value << i % 2 * 16;
    }
  }
}

uint32_t round_to_fp16(float magnitude) {
  if (std::isnan(magnitude)) return 0x7fff;
  if (magnitude >= 65520) return 0x7c00;
  if (magnitude < 0x1p-14F) return static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - kRebias;
  return (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

}  // namespace

uint32_t narrow(Element type, float value) {
  if (type == Element::kBf16) return round_to_bf16(value);
  if (std::isnan(value)) return 0x7fff;  // whatever its sign, as on a GPU
  return (std::signbit(value) ? 0x8000 : 0) | round_to_fp16(std::abs(value));
}

float widen(Element type, uint32_t bits) {
  return type == Element::kBf16 ? unpack_bf16(bits)[0] : widen_fp16(bits);
}

uint32_t scale_fp16(uint32_t pair, float factor) {
  const auto scale = [&](uint32_t bits) {
    return narrow(Element::kFp16, widen(Element::kFp16, bits) * factor);
  };
  return scale(pair & 0xffff) | scale(pair >> 16) << 16;
}

void sync_warp() {
  with_warp([](void* const* /*operands*/, int /*lanes*/) {}, nullptr);
}

uint32_t shuffle(uint32_t value, int lane) {
  Exchange own{value, lane};
  together<read_other_lane>(own);
  return own.result;
}

float shuffle_xor(float value, int lanes) {
  return std::bit_cast<float>(
      shuffle(std::bit_cast<uint32_t>(value), static_cast<int>(thread_index()) ^ lanes));
}

bool all_lanes(bool condition) {
  Exchange own{condition ? 1U : 0U};
  together<vote>(own);
  return own.result != 0;
}

int uniform(int value) {
  Exchange own{static_cast<uint32_t>(value)};
  together<read_other_lane>(own);
  if (own.result != own.value) fault("a value said to be uniform differs between lanes");
  return value;
}

void atomic_add(float* target, float value) {
  std::atomic_ref(*target).fetch_add(value, std::memory_order_relaxed);
}
int take_ticket(int* counter) { return std::atomic_ref(*counter).fetch_add(1); }
void count_up(int* counter) { std::atomic_ref(*counter).fetch_add(1); }

void ldmatrix(bool transposed, uint32_t* pairs, uint32_t address) {
  MatrixLoad own{transposed, pairs, address};
  together<load_matrices>(own);
}

void mma(Element type, float* d, const uint32_t* a, const uint32_t* b) {
  Product<uint32_t> own{d, a, b, type};
  together<multiply_m16n8k16>(own);
}

void mfma(Element type, int size, int words, float* d, const uint32_t* a, const uint32_t* b) {
  Product<uint32_t> own{d, a, b, type};
  if (size == 16) {
    words == 2 ? together<multiply_mfma<16, 2>>(own) : together<multiply_mfma<16, 4>>(own);
  } else {
    words == 2 ? together<multiply_mfma<32, 2>>(own) : together<multiply_mfma<32, 4>>(own);
  }
}

void mfma_fp32(int size, float* d, const float* a, const float* b) {
  Product<float> own{d, a, b};
  size == 16 ? together<multiply_mfma_fp32<16>>(own) : together<multiply_mfma_fp32<32>>(own);
}

Vector<uint32_t, 2> read_transposed(uint32_t address) {
  TransposedRead own{address};
  together<transpose_fours>(own);
  return own.pairs;
}

// GLOBAL_LOAD_LDS_DWORDX4: a lane chooses its source, and not its target.
void load_to_lds(uint32_t first, const void* source, bool valid) {
  copy_async(first + thread_index() % 64 * 16, source, valid);
}

}  // namespace fmha::kernels::emulator
