#pragma once

namespace fmha::testing {

// Called after InitGoogleTest, it puts them behind all other tests.
void register_cudnn_tests();

}  // namespace fmha::testing
