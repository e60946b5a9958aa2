// The limits and the eviction, from what each GPU's runtime reports and against its data sheet.
#include "device/hardware.hpp"

#include <gmock/gmock.h>

#include "measure/limits.hpp"

namespace fmha {
namespace {

constexpr std::uint64_t kMebibyte = 1 << 20;

struct Card {
  const char* name;
  const char* arch;
  int processors, clock_mhz, l2_mib;
  MemoryBus bus;
  // The data sheet's. TFLOP/s are dense, and the cache is the largest.
  double tflops, eight_bit_tflops, gbps;
  int cache_mib;

  DeviceFacts facts() const {
    DeviceFacts gpu;
    gpu.arch = arch;
    gpu.processors = processors;
    gpu.clock_mhz = clock_mhz;
    gpu.l2_bytes = l2_mib * kMebibyte;
    gpu.peak_tflops = matrix_tflops(gpu);
    gpu.peak_gbps = memory_gbps(arch, bus);
    return gpu;
  }
};

constexpr Card kDataCentreCards[] = {
    {"A100 80GB", "sm_80", 108, 1410, 40, {1593, 5120}, 312, 312, 2039, 40},
    {"H100 SXM", "sm_90", 132, 1980, 50, {2619, 5120}, 989, 1979, 3350, 50},
    {"B200", "sm_100", 148, 1965, 126, {3996, 7680}, 2250, 4500, 7700, 126},
    {"MI100", "gfx908", 120, 1502, 8, {1200, 4096}, 184.6, 184.6, 1228.8, 8},
    {"MI210", "gfx90a", 104, 1700, 8, {1600, 4096}, 181, 181, 1638, 8},
    {"MI300A", "gfx942", 228, 2100, 4, {1300, 8192, true}, 980.6, 1961, 5300, 256},
    {"MI300X", "gfx942", 304, 2100, 4, {1300, 8192}, 1307, 2615, 5300, 256},
    {"MI350X", "gfx950", 256, 2200, 4, {1900, 8192}, 2307, 4614, 7782, 256},
    {"MI355X", "gfx950", 256, 2400, 4, {2000, 8192}, 2517, 5033, 8000, 256}};

constexpr Card kDesktopCards[] = {
    {"RTX 2060", "sm_75", 30, 1680, 3, {7001, 192}, 52, 52, 336, 3},
    {"RTX 4090", "sm_89", 128, 2520, 72, {10501, 384}, 330, 660, 1008, 72},
    {"RTX 5090", "sm_120", 170, 2407, 96, {14001, 512}, 419, 838, 1792, 96},
    {"RX 6900 XT", "gfx1030", 40, 2250, 4, {1000, 256}, 46, 46, 512, 128},
    {"RX 7900 XTX", "gfx1100", 48, 2304, 6, {1249, 384}, 123, 123, 960, 96},
    {"RX 9070 XT", "gfx1201", 32, 2400, 8, {1258, 256}, 195, 389, 640, 64}};

constexpr Card kIntegratedCards[] = {
    {"AGX Orin", "sm_87", 16, 1300, 4, {1300, 128, true}, 43, 43, 204.8, 4},
    {"Orin NX", "sm_87", 8, 918, 2, {918, 64, true}, 15, 15, 102.4, 4},
    {"AGX Thor", "sm_110", 20, 1049, 32, {0, 0, true}, 258, 517, 273, 32},
    {"GB10", "sm_121", 48, 2418, 24, {8533, 256, true}, 125, 250, 273, 24},
    {"Strix Halo", "gfx1151", 20, 2900, 2, {1000, 256, true}, 59, 59, 256, 32}};

std::vector<Card> all_cards() {
  std::vector<Card> cards;
  for (const std::span<const Card> kind : std::initializer_list<std::span<const Card>>{
           kDataCentreCards, kDesktopCards, kIntegratedCards}) {
    cards.insert(cards.end(), kind.begin(), kind.end());
  }
  return cards;
}

// Whether a limit catches a backend that runs at `share` of the data sheet's figure.
bool products_are_refused(const Card& card, double share, bool eight_bits) {
  const Problem problem{.prec = eight_bits ? Precision::kFp8 : Precision::kBf16, .mask = {}};
  const double tflops = share * (eight_bits ? card.eight_bit_tflops : card.tflops);
  return why_impossible(problem, flop_count(problem) / tflops / 1e9, card.facts(), false)
      .has_value();
}

bool traffic_is_refused(const Card& card, double share) {
  const Problem decode{.s = 1, .s_k = 1 << 17, .mask = {}};
  const double ms = byte_count(decode) / (share * card.gbps) / 1e6;
  return why_impossible(decode, ms, card.facts(), true).has_value();
}

TEST(Hardware, NoCardIsAccusedOfSkippingWorkJustBelowItsDataSheet) {
  for (const Card& card : all_cards()) {
    EXPECT_FALSE(products_are_refused(card, 0.99, false)) << card.name;
    EXPECT_FALSE(products_are_refused(card, 0.99, true)) << card.name;
    EXPECT_FALSE(traffic_is_refused(card, 0.99)) << card.name;
  }
}

TEST(Hardware, ATenthAboveTheDataSheetIsImpossibleWhereThereIsALimit) {
  for (const Card& card : kDataCentreCards) {
    EXPECT_TRUE(products_are_refused(card, 1.1, false)) << card.name;
    EXPECT_TRUE(products_are_refused(card, 1.1, true)) << card.name;
    EXPECT_TRUE(traffic_is_refused(card, 1.1)) << card.name;
  }
  for (const Card& card : kDesktopCards) EXPECT_TRUE(traffic_is_refused(card, 1.1)) << card.name;
}

TEST(Hardware, AMemoryClockThatCannotBeTrustedGivesNoBandwidth) {
  for (const Card& card : kIntegratedCards) EXPECT_EQ(card.facts().peak_gbps, 0) << card.name;
  EXPECT_EQ(memory_gbps("gfx1399", {2000, 8192}), 0);
}

TEST(Hardware, EvictionCoversTheLargestCacheTwiceAndReadsWhereThatLiesBehindTheL2) {
  for (const Card& card : all_cards()) {
    const Eviction eviction = eviction_for(card.facts());
    EXPECT_GE(eviction.bytes, 2 * kMebibyte * card.cache_mib) << card.name;
    const bool has_infinity_cache = card.arch[0] == 'g' && card.cache_mib > card.l2_mib;
    EXPECT_EQ(eviction.reads_first, has_infinity_cache) << card.name;
  }
}

TEST(Hardware, AnH100IsEvictedAsWhenItsBaselinesWereRecorded) {
  EXPECT_EQ(eviction_for(kDataCentreCards[1].facts()).bytes, 128 * kMebibyte);
}

}  // namespace
}  // namespace fmha
