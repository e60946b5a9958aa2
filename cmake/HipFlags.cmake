# Shared with ctest/build, which must see the code that the executable gets. Kernels read shared
# memory as other types than they wrote. Without unsafe atomics, an addition to a float in global
# memory is a compare-and-swap loop.
set(FMHA_HIP_FLAGS -std=c++20 -O3 -DNDEBUG -fno-strict-aliasing -munsafe-fp-atomics)
