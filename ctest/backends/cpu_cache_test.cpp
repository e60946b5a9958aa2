// The cpu backend with a KV cache, against itself on the keys and queries that the cache stands
// for.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "backends/registry.hpp"
#include "trial.hpp"

namespace fmha::test {
namespace {

constexpr std::int64_t kHeads = 2, kKeys = 150, kColumns = 16, kPositions = 200;

struct Use {
  std::int64_t page_rows = 0;
  bool indexed = false;
  std::int64_t new_keys = 0, rotary_dim = 0;
  bool interleaved = true, masked = false;
  Storage storage = Storage::kBhsd;
};

// Three sequences, whose queries share a batch entry.
Case case_of(const Use& use) {
  return {.h = 2 * kHeads,
          .h_k = kHeads,
          .s = 20,
          .s_k = 3 * kKeys,
          .right = use.masked ? 0 : -1,
          .alignment = FMHA_BOTTOM_RIGHT,
          .sequences = {{0, 0, 1, 0, kKeys}, {0, 1, 9, kKeys, 37}, {0, 12, 7, 2 * kKeys, 7}},
          .splits = 2};
}

class Cached {
 public:
  explicit Cached(const Use& use)
      : use_(use),
        plain_(case_of(use)),
        trial_(plain_),
        rows_(use.page_rows > 0 ? use.page_rows : kKeys),
        stride_(kKeys / rows_ + 1),
        k_(FMHA_FP16, use.storage, kSlots * stride_, kHeads, rows_, kColumns),
        v_(k_),
        k_after_(k_),
        v_after_(k_),
        k_new_(FMHA_FP16, use.storage, 3, kHeads, use.new_keys, kColumns),
        v_new_(k_new_),
        cos_(FMHA_FP16, Storage::kBhsd, 1, 1, kPositions, use.rotary_dim / 2),
        sin_(cos_),
        table_(kSlots * stride_) {
    std::iota(table_.begin(), table_.end(), 0);
    std::shuffle(table_.begin(), table_.end(), std::mt19937(1));
    for (std::size_t i = 0; i < cos_.size(); ++i) {
      cos_.set(i, std::cos(i));
      sin_.set(i, std::sin(i));
    }
    for (std::int64_t n = 0; n < 3; ++n) {
      store_keys(n);
      turn_queries(n);
      trial_.c.sequences[n].first_key = 0;
    }
  }

  void run(const std::function<void(fmha_problem&)>& spoil = {}) {
    trial_.adjust = [&](fmha_problem& p, fmha_buffers& buffers) {
      describe(p);
      if (spoil) spoil(p);
      buffers.k = k_.codes().data();
      buffers.v = v_.codes().data();
      buffers.k_new = k_new_.codes().data();
      buffers.v_new = v_new_.codes().data();
      buffers.block_table = table_.data();
      buffers.cache_index = slots_.data();
      buffers.rotary_cos = cos_.codes().data();
      buffers.rotary_sin = sin_.codes().data();
    };
    trial_.run(*cpu_backend(), FMHA_FORWARD);
  }

  void expect_same_as_plain() {
    const std::vector<std::uint16_t> queries = trial_.q.codes();
    run();
    plain_.run(*cpu_backend(), FMHA_FORWARD);
    EXPECT_EQ(trial_.o.codes(), plain_.o.codes());
    EXPECT_EQ(trial_.q.codes(), queries);
    EXPECT_EQ(k_.codes(), k_after_.codes());
    EXPECT_EQ(v_.codes(), v_after_.codes());
  }

  // Sequence 2 lies in one page, which changes places with the last. Its table then has `page`.
  void name_last_page_as(std::int32_t page) {
    const auto last = static_cast<std::int32_t>(table_.size() - 1);
    std::iter_swap(std::ranges::find(table_, last), &table_[2 * stride_]);
    for (std::int64_t n = 0; n < 3; ++n) store_keys(n);
    table_[2 * stride_] = page;
  }

  void expect_page_dropped() {
    name_last_page_as(INT32_MAX);
    const auto last_page = [&] {
      return std::vector(k_.codes().end() - kHeads * rows_ * kColumns, k_.codes().end());
    };
    const std::vector<std::uint16_t> before = last_page();
    run();
    EXPECT_EQ(last_page(), before);
  }

 private:
  static constexpr std::int64_t kSlots = 4;

  void describe(fmha_problem& p) const {
    p.s_k = kKeys;
    p.k = p.v = k_.strides();
    p.k_new = p.v_new = k_new_.strides();
    p.cache_entries = kSlots * stride_;
    p.page_rows = use_.page_rows;
    p.table_stride = stride_;
    p.indexed = use_.indexed ? 1 : 0;
    p.new_keys = use_.new_keys;
    p.rotary_dim = use_.rotary_dim;
    p.rotary_rows = kPositions;
    p.rotary_interleaved = use_.interleaved ? 1 : 0;
  }

  void turn(Tensor& x, std::int64_t row, std::int64_t position) const {
    const std::int64_t pairs = use_.rotary_dim / 2;
    for (std::int64_t c = 0; c < pairs; ++c) {
      const std::int64_t first = row * kColumns + (use_.interleaved ? 2 * c : c);
      const std::int64_t second = first + (use_.interleaved ? 1 : pairs);
      const auto [a, b] = std::pair(x.get(first), x.get(second));
      const auto [cos, sin] =
          std::pair(cos_.get(position * pairs + c), sin_.get(position * pairs + c));
      x.set(first, static_cast<float>(a * cos - b * sin));
      x.set(second, static_cast<float>(b * cos + a * sin));
    }
  }

  void turn_queries(std::int64_t n) {
    const fmha_sequence& own = plain_.c.sequences[n];
    for (std::int64_t head = 0; head < plain_.c.h; ++head) {
      for (std::int64_t i = 0; i < own.queries; ++i) {
        turn(plain_.q, head * plain_.c.s + own.first_query + i,
             own.keys - use_.new_keys + (use_.masked ? i : 0));
      }
    }
  }

  void store_keys(std::int64_t n) {
    const fmha_sequence& own = plain_.c.sequences[n];
    const std::int64_t slot = use_.indexed ? slots_[n] : n;
    for (std::int64_t at = 0; at < kHeads * own.keys; ++at) {
      const auto [head, j] = std::div(at, own.keys);
      const std::int64_t from = head * plain_.c.s_k + own.first_key + j;
      const auto copy = [&](Tensor& k, Tensor& v, std::int64_t row) {
        for (std::int64_t c = 0; c < kColumns; ++c) {
          k.set(row * kColumns + c, plain_.k.get(from * kColumns + c));
          v.set(row * kColumns + c, plain_.v.get(from * kColumns + c));
        }
      };
      const std::int64_t entry = use_.page_rows > 0 ? table_[slot * stride_ + j / rows_] : slot;
      const std::int64_t to = (entry * kHeads + head) * rows_ + j % rows_;
      if (const std::int64_t fresh = j - (own.keys - use_.new_keys); fresh >= 0) {
        copy(k_new_, v_new_, (n * kHeads + head) * use_.new_keys + fresh);
        turn(plain_.k, from, j);
      } else {
        copy(k_, v_, to);
      }
      copy(k_after_, v_after_, to);
    }
  }

  Use use_;
  Trial plain_, trial_;
  std::int64_t rows_, stride_;
  Tensor k_, v_, k_after_, v_after_, k_new_, v_new_, cos_, sin_;
  std::vector<std::int32_t> table_;
  std::array<std::int32_t, 3> slots_ = {3, 0, 1};
};

TEST(CpuCache, FindsKeysThroughPagesAndSlots) {
  for (const std::int64_t page_rows : {0, 1, 7, 16, 256}) {
    for (const bool indexed : {false, true}) {
      SCOPED_TRACE(testing::Message() << page_rows << " " << indexed);
      Cached({.page_rows = page_rows, .indexed = indexed}).expect_same_as_plain();
    }
  }
}

TEST(CpuCache, AppendsTurnedKeysAndTouchesNoOtherRow) {
  for (int bits = 0; bits < 32; ++bits) {
    SCOPED_TRACE(bits);
    Cached({.page_rows = (bits & 1) != 0 ? 3 : 0,
            .indexed = bits % 3 == 0,
            .new_keys = (bits & 2) != 0 ? 7 : 0,
            .rotary_dim = std::array{16, 6, 0, 2, 10}[bits % 5],
            .interleaved = (bits & 4) != 0,
            .masked = (bits & 8) != 0,
            .storage = (bits & 16) != 0 ? Storage::kPaddedColumnMajor : Storage::kBshd})
        .expect_same_as_plain();
  }
}

TEST(CpuCache, PageOutsideTheCacheReadsAsTheLastAndTakesNoNewKeys) {
  for (const std::int32_t page : {-1, INT32_MAX}) {
    Cached cached({.page_rows = 16});
    cached.name_last_page_as(page);
    cached.expect_same_as_plain();
  }
  Cached({.page_rows = 16, .new_keys = 2}).expect_page_dropped();
}

TEST(CpuCache, RefusesWhatWouldLeaveItsTensors) {
  const auto expect_refused = [](std::int64_t fmha_problem::*field, std::int64_t value,
                                 const char* words) {
    Cached cached({.page_rows = 16, .new_keys = 2, .rotary_dim = 8});
    EXPECT_THAT([&] { cached.run([&](fmha_problem& p) { p.*field = value; }); },
                testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr(words)));
  };
  expect_refused(&fmha_problem::new_keys, 8, "new_keys=8 is more than the 7 keys of sequence 2");
  expect_refused(&fmha_problem::rotary_dim, 7, "rotary_dim=7 must be even");
  expect_refused(&fmha_problem::rotary_dim, 18, "at most d=16");
  expect_refused(&fmha_problem::rotary_rows, 149, "less than the 150 positions");
  expect_refused(&fmha_problem::table_stride, 9, "150 keys need more than table_stride=9");
  expect_refused(&fmha_problem::page_rows, -1, "negative");
}

}  // namespace
}  // namespace fmha::test
