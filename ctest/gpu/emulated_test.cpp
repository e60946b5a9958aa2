#include "instance.hpp"

namespace fmha::testing {
namespace {

INSTANTIATE_TEST_SUITE_P(Emu32, Instance, ::testing::ValuesIn(targets_of(fmha_emu32_backend())),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Emu64, Instance, ::testing::ValuesIn(targets_of(fmha_emu64_backend())),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace fmha::testing
