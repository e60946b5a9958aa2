// Well-formed input, drawn at random, against models that follow the manual's definitions.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "cli/arguments.hpp"
#include "dice.hpp"
#include "invariants.hpp"
#include "problem/length_list.hpp"
#include "problem/text.hpp"
#include "sweep/sweep.hpp"
#include "tensors/safetensors_header.hpp"

namespace fmha::testing {
namespace {

using Wide = __int128_t;
using Lengths = std::vector<std::int64_t>;
using Words = std::vector<std::string>;

std::vector<Problem> sweep(const Words& words) {
  return expand({}, cli::parse_arguments(words).flags, 0);
}

// A spelling, and the least and the most j - i - shift that it shows.
struct MaskModel {
  std::string text;
  bool bottom_right;
  Wide least, most;
};

MaskModel draw_mask(Dice& dice) {
  constexpr Wide kNoLimit = Wide{1} << 100;
  const bool bottom_right = dice.one_in(2);
  const char corner = bottom_right ? 'b' : 't';
  const std::int64_t x = dice.magnitude(dice.one_in(4) ? 63 : 12) * (dice.one_in(5) ? -1 : 1);
  const std::int64_t y = dice.magnitude(dice.one_in(4) ? 63 : 12) * (dice.one_in(5) ? -1 : 1);
  const std::string first = dice.spell(x);
  const std::string pair = first + "," + dice.spell(y);
  if (x > 0 && y > 0 && dice.one_in(3)) return {"g:" + pair, false, 1 - Wide{x}, Wide{y} - 1};
  if (dice.one_in(2)) {
    return {fmt::format("{}:{}", corner, pair), bottom_right, x < 0 ? -kNoLimit : -Wide{x},
            y < 0 ? kNoLimit : y};
  }
  const std::string text = fmt::format("x{}:{}", corner, first);
  if (x <= 0) return {text, bottom_right, -kNoLimit, 0};
  return {text, bottom_right, -(x / 2), x - 1 - x / 2};
}

TEST(Masks, ShowWhatTheirSpellingDefinesAtAnyLength) {
  Dice dice(2);
  for (int round = 0; round < 5000; ++round) {
    const MaskModel model = draw_mask(dice);
    const Mask mask = parse_mask(dice.recase(model.text));
    const std::int64_t s = std::max<std::int64_t>(dice.magnitude(31), 1);
    const std::int64_t s_k = std::max<std::int64_t>(dice.magnitude(31), 1);
    const std::int64_t i = dice.below(s);
    const Wide diagonal = i + (model.bottom_right ? s_k - s : 0);
    const std::int64_t parsed_diagonal = i + (mask.alignment == Alignment::kTopLeft ? 0 : s_k - s);
    for (const Wide distance : {model.least - 1, model.least, model.most, model.most + 1}) {
      const Wide j = std::clamp<Wide>(diagonal + distance, 0, s_k - 1);
      ASSERT_EQ((mask.left < 0 || j >= parsed_diagonal - mask.left) &&
                    (mask.right < 0 || j <= parsed_diagonal + mask.right),
                model.least <= j - diagonal && j - diagonal <= model.most)
          << model.text << " at s=" << s << " s_k=" << s_k << " i=" << i;
    }
  }
}

TEST(ListsOfLengths, AreTakenExactlyWhenEachIsASize) {
  Dice dice(3);
  for (int round = 0; round < 3000; ++round) {
    Lengths lengths;
    Words pieces;
    for (std::int64_t count = 1 + dice.below(4); count > 0; --count) {
      lengths.push_back(dice.one_in(4) ? dice.magnitude(23) * 1024 : dice.magnitude(33) - 1);
      pieces.push_back(dice.spell(lengths.back()));
    }
    const std::string text = fmt::format("{}{}", fmt::join(pieces, ":"), dice.one_in(4) ? ":" : "");
    if (std::ranges::min(lengths) >= 0 && std::ranges::max(lengths) < std::int64_t{1} << 31) {
      ASSERT_EQ(parse_lengths(text), lengths) << text;
    } else {
      ASSERT_THROW(parse_lengths(text), BadValue) << text;
    }
  }
}

TEST(ListsOfLengths, ThoseDrawnForALargerBatchKeepTheListTheTotalAndThePad) {
  Dice dice(4);
  for (int round = 0; round < rounds(300); ++round) {
    Lengths listed(1 + dice.below(3));
    for (std::int64_t& length : listed) length = dice.magnitude(12);
    const std::int64_t drawn = dice.below(20);
    const std::int64_t pad = std::ranges::max(listed) + dice.magnitude(8);
    const Words words = {
        fmt::format("-s={}:", fmt::join(listed, ":")), fmt::format("-s_qpad={}", pad),
        fmt::format("-b={}", std::ssize(listed) + drawn), fmt::format("-seed={}", round + 1)};
    SCOPED_TRACE(shell_command(words));
    const Lengths lengths = sweep(words).at(0).seqlens_q;
    ASSERT_EQ(lengths.size(), listed.size() + drawn);
    ASSERT_EQ(Lengths(lengths.begin(), lengths.end() - drawn), listed);
    ASSERT_EQ(std::reduce(lengths.end() - drawn, lengths.end()), drawn * listed.back());
    ASSERT_GE(std::ranges::min(lengths), 0);
    ASSERT_LE(std::ranges::max(lengths), pad);
  }
}

// Some flags' lists as they are typed, and the values that they stand for.
struct SweepModel {
  using Case = std::array<std::int64_t, 5>;  // b, s, d, the mask's left reach, backward

  explicit SweepModel(Dice& dice) {
    const Lengths batches = draw_sizes("b", dice);
    const Lengths lengths = draw_sizes("s", dice);
    const Lengths dims = draw_sizes("d", dice);
    const Lengths reaches = draw_reaches(dice);
    for (const std::int64_t b : batches) {
      for (const std::int64_t s : lengths) {
        for (const std::int64_t d : dims) {
          for (const std::int64_t left : reaches) {
            cases.insert(cases.end(), {{b, s, d, left, 0}, {b, s, d, left, 1}});
          }
        }
      }
    }
  }

  Lengths draw_sizes(const std::string& flag, Dice& dice) {
    Lengths sizes;
    for (std::int64_t items = 1 + dice.below(2); items > 0; --items) {
      const std::int64_t first = (1 + dice.below(3)) * 512;
      const std::int64_t last = dice.one_in(3) ? first + dice.below(3 * first + 1) : first;
      lists[flag].push_back(dice.spell(first));
      if (last > first) lists[flag].back() += ".." + dice.spell(last);
      for (const int factor : {1, 2, 4}) {
        if (first * factor <= last) sizes.push_back(first * factor);
      }
    }
    return sizes;
  }

  Lengths draw_reaches(Dice& dice) {
    Lengths reaches(1 + dice.below(3));
    for (std::int64_t& left : reaches) {
      left = dice.below(4) - 1;
      lists["mask"].push_back(left < 0 ? "t" : fmt::format("t:{},0", left));
    }
    return reaches;
  }

  std::map<std::string, Words> lists;
  std::vector<Case> cases;
};

void expect_cases(const std::vector<Problem>& problems, const std::vector<SweepModel::Case>& all) {
  std::vector<SweepModel::Case> wanted, got;
  for (const SweepModel::Case& one : all) {
    if (std::ranges::count(wanted, one) == 0) wanted.push_back(one);
  }
  got.reserve(problems.size());
  for (const Problem& p : problems) {
    got.push_back({p.b, p.s, p.d, p.mask.left, p.direction == Direction::kBackward ? 1 : 0});
  }
  EXPECT_EQ(got, wanted);
}

TEST(Sweeps, GiveTheProductOfTheirListsInOrderAndEachCaseOnce) {
  Dice dice(5);
  for (int round = 0; round < 100 && !HasFailure(); ++round) {
    const SweepModel model(dice);
    Words words;
    for (const auto& [flag, items] : model.lists) {
      const std::string name = dice.recase(flag);
      const std::string comma = dice.one_in(4) ? "," : "";
      words.push_back(fmt::format("{}{}={}{}", dice.one_in(2) ? "-" : "--", name,
                                  fmt::join(items, ","), comma));
    }
    std::rotate(words.begin(), words.begin() + dice.below(words.size()), words.end());
    SCOPED_TRACE(shell_command(words));
    expect_cases(sweep(words), model.cases);
  }
}

TEST(Suites, GiveTheirSweepsOneAfterAnotherHoweverTheyWereSaved) {
  constexpr const char* kGaps[] = {"", " ", "\r\n", "\t", "/* [ */", "// }\n"};
  Dice dice(6);
  for (int round = 0; round < 50 && !HasFailure(); ++round) {
    std::vector<SweepModel::Case> cases;
    Words sets(1 + dice.below(3));
    for (std::string& set : sets) {
      const SweepModel model(dice);
      cases.insert(cases.end(), model.cases.begin(), model.cases.end());
      for (const auto& [flag, items] : model.lists) {
        const std::string name = dice.recase(flag);
        set += fmt::format(R"({}"{}":{})", set.empty() ? "{" : ",", name, dice.pick(kGaps));
        set += dice.one_in(2) ? fmt::format(R"(["{}"])", fmt::join(items, R"(", ")"))
                              : fmt::format(R"("{}")", fmt::join(items, ","));
      }
      set += "}";
    }
    const std::string json =
        fmt::format(R"({}{{"flags": {{"b": 7, "mask": 2}}, "cases": [{}]}})",
                    dice.one_in(2) ? "\xEF\xBB\xBF" : "", fmt::join(sets, ","));
    SCOPED_TRACE(json);
    expect_cases(expand(parse_suite(json, "drawn"), {}, 0), cases);
  }
}

// The header of a file whose tensors lie in another order than their names. Offsets count from the
// header's end, as the format's do.
struct FileModel {
  explicit FileModel(Dice& dice) {
    constexpr std::pair<const char*, int> kTypes[] = {
        {"U8", 1}, {"F16", 2}, {"BF16", 2}, {"I32", 4}, {"F32", 4}};
    std::string json = R"({"__metadata__": {"note": "a \"b\""})";
    for (std::int64_t left = 1 + dice.below(5); left > 0; --left) {
      const auto [type, size] = dice.pick(kTypes);
      StoredTensor tensor{type, Lengths(dice.below(5)), data_bytes, std::uint64_t(size)};
      for (std::int64_t& axis : tensor.shape) tensor.bytes *= axis = dice.magnitude(10);
      data_bytes += tensor.bytes;
      const std::string name = fmt::format("{}.{}", dice.below(100), left);
      json += fmt::format(R"(, "{}": {{"shape": [{}], "dtype": "{}", "data_offsets": [{}, {}]}})",
                          name, fmt::join(tensor.shape, ","), type, tensor.offset, data_bytes);
      tensors[name] = tensor;
    }
    head = with_size_prefix(json + "}" + std::string(dice.below(8), ' '));
  }

  std::string head;
  std::uint64_t data_bytes = 0;
  std::map<std::string, StoredTensor> tensors;
};

TEST(TensorFiles, AHeaderGivesBackWhatWasWritten) {
  Dice dice(7);
  for (int round = 0; round < 500; ++round) {
    const FileModel file(dice);
    SCOPED_TRACE(file.head.substr(8));
    const FileHeader header =
        parse_safetensors_header(file.head, file.head.size() + file.data_bytes);
    ASSERT_EQ(header.metadata.at("note"), R"(a "b")");
    ASSERT_EQ(header.tensors.size(), file.tensors.size());
    for (const auto& [name, wanted] : file.tensors) {
      const StoredTensor& got = header.tensors.at(name);
      ASSERT_EQ(std::tuple(got.dtype, got.shape, got.offset - file.head.size(), got.bytes),
                std::tuple(wanted.dtype, wanted.shape, wanted.offset, wanted.bytes));
    }
  }
}

TEST(TensorFiles, EveryTruncationIsRefusedAndOneOfTheDataNamesATensorThatItCuts) {
  Dice dice(8);
  for (int round = 0; round < 500; ++round) {
    const FileModel file(dice);
    const bool cuts_data = file.data_bytes > 0 && dice.one_in(2);
    const std::uint64_t size =
        cuts_data ? file.head.size() + dice.below(file.data_bytes) : dice.below(file.head.size());
    try {
      parse_safetensors_header(std::string_view(file.head).substr(0, size), size);
      FAIL() << "took " << size << " bytes of " << file.head.substr(8);
    } catch (const BadTensorFile& error) {
      const auto is_cut_and_named = [&](const auto& entry) {
        return file.head.size() + entry.second.offset + entry.second.bytes > size &&
               std::string_view(error.what()).find(entry.first) != std::string_view::npos;
      };
      ASSERT_TRUE(!cuts_data || std::ranges::any_of(file.tensors, is_cut_and_named))
          << error.what();
    }
  }
}

}  // namespace
}  // namespace fmha::testing
