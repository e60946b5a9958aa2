// The GPU's conversions of the 8-bit types, against the formats' definition.
#include "../kernels/fp8_codes_cases.hpp"
#include "fp8_codes_kernels.hpp"
#include "support.hpp"

namespace fmha::testing {
namespace {

using kernels::Element;

class Fp8OnGpu : public NativeTest, public ::testing::WithParamInterface<Element> {
 protected:
  template <class Out, class In>
  static std::vector<Out> convert(decltype(widen_on_gpu) kernel, const std::vector<In>& inputs) {
    const auto gpu = open_gpu();
    std::vector<Out> outputs(inputs.size());
    const Allocation from(*gpu, inputs.size() * sizeof(In));
    const Allocation to(*gpu, outputs.size() * sizeof(Out));
    gpu->upload(from.region(), reinterpret_cast<const std::byte*>(inputs.data()));
    kernel(GetParam(), from.region().data(), to.region().data(), static_cast<int>(inputs.size()),
           gpu->stream());
    gpu->download(reinterpret_cast<std::byte*>(outputs.data()), to.region());
    return outputs;
  }
};

TEST_P(Fp8OnGpu, EveryCodeWidensExactlyInEveryPlace) {
  std::vector<kernels::Vector<uint32_t, 2>> codes(256);
  for (uint32_t first = 0; first < 256; ++first) {
    codes[first] = {{kernels::four_codes(first), kernels::four_codes(first + 4)}};
  }
  const auto wide = convert<kernels::Piece>(widen_on_gpu, codes);
  for (uint32_t first = 0; first < 256; ++first) {
    for (uint32_t place = 0; place < 8; ++place) {
      const uint32_t code = (first + place) % 256;
      EXPECT_PRED2(kernels::is_same_value,
                   kernels::unpack_bf16(wide[first].values[place / 2]).values[place % 2],
                   kernels::value_of(GetParam(), code))
          << "code " << code << " in place " << place;
    }
  }
}

TEST_P(Fp8OnGpu, RoundsToNearestEvenAndSaturates) {
  const auto cases = kernels::rounding_cases(GetParam());
  std::vector<float> values(cases.size());
  for (size_t i = 0; i < cases.size(); ++i) values[i] = cases[i].value;
  const auto fours = convert<uint32_t>(round_on_gpu, values);
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_EQ(fours[i], cases[i].code | cases[i].code << 24) << values[i];
  }
}

INSTANTIATE_TEST_SUITE_P(Both, Fp8OnGpu, ::testing::Values(Element::kE4m3, Element::kE5m2));

}  // namespace
}  // namespace fmha::testing
