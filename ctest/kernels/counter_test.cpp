#define FMHA_EMULATED_LANES 32
#include "schedule/counter.cuh"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <thread>
#include <vector>

namespace fmha::kernels {
namespace {

TEST(Counter, GivesEachTicketOnceWhateverItsWordHeld) {
  constexpr int kThreads = 3;
  constexpr int kEach = 50;
  constexpr int kTotal = kThreads * kEach;
  for (const uint64_t held : {uint64_t{0}, uint64_t{7}, ~uint64_t{0}, kCounterZero - 1,
                              kCounterZero, kCounterZero + kTotal + 1, kCounterZero + kTotal + 2}) {
    schedule::Counter counter{held};
    EXPECT_EQ(count_of(held, kTotal), 0);
    std::vector<int> tickets(kTotal);
    {
      std::vector<std::jthread> threads;
      threads.reserve(kThreads);
      for (int thread = 0; thread < kThreads; ++thread) {
        threads.emplace_back([&, thread] {
          for (int i = 0; i < kEach; ++i) {
            open_counter(counter, kTotal);
            tickets[thread * kEach + i] = draw_ticket<true>(counter, kTotal);
          }
        });
      }
    }
    std::ranges::sort(tickets);
    std::vector<int> all(kTotal);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(tickets, all);
    EXPECT_EQ(counter.word, 0);
  }
}

TEST(Counter, TellsTheLastArrivalWhateverItsWordHeld) {
  for (const uint64_t held :
       {uint64_t{0}, uint64_t{4097}, ~uint64_t{0}, kCounterZero - 1, kCounterZero + 4096}) {
    schedule::Counter counter{held};
    for (int arrival = 1; arrival <= 300; ++arrival) {
      ASSERT_EQ(arrives_last(counter, 300), arrival == 300);
    }
    EXPECT_EQ(counter.word, 0);
  }
}

}  // namespace
}  // namespace fmha::kernels
