#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "backends/registry.hpp"
#include "run/run.hpp"
#include "tensors/element.hpp"

namespace fmha {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

struct File {
  explicit File(const fs::path& path) {
    std::ostringstream contents;
    contents << std::ifstream(path).rdbuf();
    const std::string all = contents.str();
    std::uint64_t length = 0;
    std::memcpy(&length, all.substr(0, 8).c_str(), sizeof length);
    header = json::parse(all.substr(8, length));
    data = all.substr(8 + length);
  }

  std::string bytes(const char* name) const {
    const json& offsets = header.at(name).at("data_offsets");
    return data.substr(offsets[0], offsets[1].get<std::size_t>() - offsets[0].get<std::size_t>());
  }

  std::vector<float> values(const char* name) const {
    const std::string stored = bytes(name);
    std::vector<float> result(stored.size() / 2);
    decode(Element::kBf16, reinterpret_cast<const std::byte*>(stored.data()), result);
    return result;
  }

  json header;
  std::string data;
};

class Dump : public ::testing::Test {
 protected:
  Dump() { fs::create_directory(folder); }
  ~Dump() override { fs::remove_all(folder); }

  Result run(const fs::path& path) {
    options.dump = path;
    return Runner({cpu_backend()}, options).run(problem).at(0);
  }

  File dump() {
    run(folder / "t.safetensors");
    return File(folder / "t.safetensors");
  }

  const fs::path folder = fs::temp_directory_path() / ("fmha_dump_" + std::to_string(getpid()));
  Problem problem{.b = 2,
                  .h = 4,
                  .h_k = 2,
                  .s = 3,
                  .s_k = 5,
                  .d = 8,
                  .d_v = 16,
                  .prec = Precision::kBf16,
                  .mask = {}};
  RunOptions options;
};

TEST_F(Dump, BackwardHoldsEveryTensorWithoutGaps) {
  problem.direction = Direction::kBackward;
  File file = dump();
  file.header.erase("__metadata__");
  json described;
  std::map<std::size_t, std::size_t> spans;
  for (const auto& [name, entry] : file.header.items()) {
    described[name] = {entry["dtype"], entry["shape"]};
    spans[entry["data_offsets"][0]] = entry["data_offsets"][1];
  }
  EXPECT_EQ(described, json::parse(R"({
    "q": ["BF16", [2,4,3,8]], "k": ["BF16", [2,2,5,8]], "v": ["BF16", [2,2,5,16]],
    "dq": ["BF16", [2,4,3,8]], "dk": ["BF16", [2,2,5,8]], "dv": ["BF16", [2,2,5,16]],
    "o": ["BF16", [2,4,3,16]], "do": ["BF16", [2,4,3,16]], "lse": ["F32", [2,4,3]],
    "seqlens_q": ["I32", [2]], "seqlens_k": ["I32", [2]]})"));
  std::size_t end = 0;
  for (const auto& span : spans) EXPECT_EQ(span.first, std::exchange(end, span.second));
  EXPECT_EQ(end, file.data.size());
  EXPECT_EQ(file.bytes("seqlens_k"), std::string("\5\0\0\0\5\0\0\0", 8));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Dump, IsTheSameInBothLayoutsAndWithoutACheck) {
  const File head_major = dump();
  problem.iperm = problem.operm = Layout::kBshd;
  options.verify = Verify::kOff;
  EXPECT_TRUE(dump().data == head_major.data);
}

TEST_F(Dump, WithOneKeyEveryRowOfOIsItsHeadsV) {
  problem.s_k = 1;
  problem.operm = Layout::kBshd;
  const File file = dump();
  const std::vector<float> o = file.values("o");
  const std::vector<float> v = file.values("v");
  ASSERT_EQ(o.size(), 384);
  for (std::size_t i = 0; i < o.size(); ++i) ASSERT_EQ(o[i], v.at(i / 96 * 16 + i % 16));
}

TEST_F(Dump, GroupModeHasItsFeaturesAndNoPadding) {
  problem.direction = Direction::kBackward;
  problem.group_mode = problem.dbias = problem.drop_prefs = true;
  problem.bias = Bias::kMatrix;
  problem.p_drop = 0.5;
  problem.seqlens_q = {1, 2};
  problem.seqlens_k = {5, 3};
  const File packed = dump();
  EXPECT_EQ(packed.header["k"]["shape"], json({1, 2, 8, 8}));
  EXPECT_EQ(packed.header["bias"]["shape"], json({1, 1, 3, 5}));
  EXPECT_EQ(packed.header["dbias"]["shape"], json({1, 4, 3, 5}));
  EXPECT_EQ(packed.header["keep"]["shape"], json({1, 4, 3, 5}));
  EXPECT_EQ(packed.header["keep"]["dtype"], "U8");
  EXPECT_EQ(packed.header["lse"]["data_offsets"][0].get<int>() % 4, 0);
  EXPECT_EQ(packed.bytes("seqlens_k"), std::string("\5\0\0\0\3\0\0\0", 8));
  problem.s_qpad = {4, 3};
  problem.s_kpad = {6, 9};
  problem.v_by_columns = true;
  EXPECT_TRUE(dump().data == packed.data);
}

TEST_F(Dump, BatchModeKeepsItsShapeWithNanPastTheLengths) {
  problem.bias = Bias::kAlibiPerEntry;
  problem.seqlens_q = {3, 1};
  problem.s_qpad = {7, 7};
  const File file = dump();
  EXPECT_EQ(file.header["o"]["shape"], json({2, 4, 3, 16}));
  EXPECT_EQ(file.header["alibi_slopes"]["shape"], json({2, 4}));
  const std::vector<float> o = file.values("o");
  for (std::size_t i = 0; i < o.size(); ++i) {
    ASSERT_EQ(std::isnan(o[i]), i >= 192 && i / 16 % 3 > 0) << i;
  }
}

TEST_F(Dump, WithOneKeyORowsAreZeroWhereKeepIs) {
  problem.seqlens_k = {1, 1};
  problem.p_drop = 0.5;
  const File file = dump();
  const std::string keep = file.bytes("keep");
  const std::vector<float> o = file.values("o");
  ASSERT_EQ(keep.size(), 24 * 5);
  for (std::size_t i = 0; i < keep.size(); ++i) {
    EXPECT_EQ(keep[i], i % 5 == 0 && o[i / 5 * 16] != 0 ? 1 : 0) << i;
  }
}

TEST_F(Dump, PathThatCannotBeWrittenIsAnError) {
  const Result result = run(folder / "missing" / "t.safetensors");
  EXPECT_EQ(result.status, Status::kError);
  EXPECT_THAT(result.message, ::testing::StartsWith("-dump="));
}

}  // namespace
}  // namespace fmha
