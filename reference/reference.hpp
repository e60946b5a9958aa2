// Attention in float64, and beside each element how far correct rounding could move it.
// Nothing here is shared with the kernels: a checker that borrows their mask repeats its mistakes.
#pragma once

#include <cstdint>
#include <memory>

namespace fmha::reference {

enum class Element { kFp16, kBf16 };

// 16-bit elements on the host, indexed b, h, s, d. Strides count elements.
struct Input {
  const std::uint16_t* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
};

struct Attention {
  Element element = Element::kFp16;
  std::int64_t b = 0, h = 0, h_k = 0, s = 0, s_k = 0, d = 0, d_v = 0;
  double scale = 1;
  // Query i sees key j when i + shift - left <= j <= i + shift + right; negative is no limit.
  std::int64_t shift = 0, left = -1, right = -1;
  Input q, k, v;
  Input d_o;  // backward only
};

// A tensor as it should be, dense as b, h, s, d (LSE has one column).
struct Expected {
  std::int64_t batch = 0, heads = 0, rows = 0, columns = 0;
  std::unique_ptr<double[]> value;
  std::unique_ptr<float[]> sigma;
};

struct Forward {
  Expected o, lse;
  // For backward alone. Per row as in `lse`: the squared lengths of V's rows, weighted by softmax.
  std::unique_ptr<double[]> value_energy;
};

struct Backward {
  Expected dq, dk, dv;
};

// Eigen, blocked, on all cores. They throw std::invalid_argument on sizes that contradict each
// other. Every sigma is positive and finite. Either backward takes either forward's result.
// The last bits of dQ depend on the order in which threads finish.
Forward forward(const Attention& attention);
Backward backward(const Attention& attention, const Forward& forward);

// The same on the current GPU, from and to host memory. They throw std::runtime_error on a device
// error and in a build with no GPU code.
Forward gpu_forward(const Attention& attention);
Backward gpu_backward(const Attention& attention, const Forward& forward);

enum class Passes { kForward, kForwardAndBackward };

// The most memory held at once, results included and inputs left out. Saturates at INT64_MAX.
struct Footprint {
  std::int64_t host_bytes = 0;
  std::int64_t device_bytes = 0;
};

// These read the sizes alone, so they can be asked before any tensor exists.
Footprint footprint(const Attention& attention, Passes passes);
Footprint gpu_footprint(const Attention& attention, Passes passes);

}  // namespace fmha::reference
