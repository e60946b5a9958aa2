#include <algorithm>

#include "hopper/empty_plan.hpp"
#include "runtime/machine.hpp"
#include "runtime/shapes.hpp"

namespace fmha::kernels {
namespace {

template <class Value>
struct Fill {
  Value* data;
  fmha_strides strides;
  int64_t batch, heads, rows, columns;
  Value value;

  __host__ __device__ int64_t count() const { return batch * heads * rows * columns; }
};

template <class Value>
__global__ void fill(const Fill<Value> what) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < what.count(); i += stride) {
    const int64_t row = i / what.columns;
    const int64_t head = row / what.rows;
    what.data[head / what.heads * what.strides.batch + head % what.heads * what.strides.head +
              row % what.rows * what.strides.row + i % what.columns * what.strides.column] =
        what.value;
  }
}

template <class Value>
Kernel fill_kernel() {
  return {reinterpret_cast<const void*>(fill<Value>), 256};
}

template <class Value>
void launch(const Fill<Value>& what, void* stream) {
  constexpr int64_t kMaxBlocks = 4096;
  if (what.count() == 0) return;
  const Kernel kernel = fill_kernel<Value>();
  gpu_machine().launch(kernel,
                       static_cast<int>(std::min(what.count() / kernel.threads + 1, kMaxBlocks)),
                       &what, stream);
}

class EmptyPlan final : public Plan {
 public:
  explicit EmptyPlan(const fmha_problem& problem) : problem_(problem) {
    gpu_machine().load(fill_kernel<uint16_t>());
    gpu_machine().load(fill_kernel<float>());
  }

  void run(const Buffers& buffers, void* stream) const override {
    const fmha_problem& p = problem_;
    const auto clear = [&](void* data, fmha_strides strides, int64_t heads, int64_t rows,
                           int64_t columns) {
      launch<uint16_t>({static_cast<uint16_t*>(data), strides, p.b, heads, rows, columns, 0},
                       stream);
    };
    if (p.direction == FMHA_BACKWARD) {
      clear(buffers.dq, p.dq, p.h, p.s, p.d);
      clear(buffers.dk, p.dk, p.h_k, p.s_k, p.d);
      clear(buffers.dv, p.dv, p.h_k, p.s_k, p.d_v);
      return;
    }
    const auto words = [&](int64_t values) { return values * Shapes(p).o.element_bytes / 2; };
    clear(buffers.o, {words(p.o.batch), words(p.o.head), words(p.o.row), 1}, p.h, p.s,
          words(p.d_v));
    if (p.write_lse != 0) {
      launch<float>({buffers.lse, {0, 0, 0, 1}, 1, 1, 1, p.b * p.h * p.s, -HUGE_VALF}, stream);
    }
  }

 private:
  fmha_problem problem_;
};

}  // namespace

std::unique_ptr<Plan> plan_empty(const fmha_problem& problem) {
  return std::make_unique<EmptyPlan>(problem);
}

}  // namespace fmha::kernels
