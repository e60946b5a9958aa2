// Takes each slice of the heads to the device, through the kernels, and back.
#include "reference/gpu/kernels.cuh"
#include "reference/gpu/runtime.cuh"
#include "reference/gpu/slices.hpp"
#include "reference/setup.hpp"

namespace fmha::reference::gpu {
namespace {

class DeviceTensor {
 public:
  DeviceTensor(const Tensor& tensor, Range heads)
      : buffer_(tensor.pack(heads).get(), heads.size() * tensor.rows * tensor.columns),
        dense_{buffer_.get(), tensor.element, tensor.rows, tensor.columns} {}

  const Dense& dense() const { return dense_; }

 private:
  Buffer<std::uint16_t> buffer_;
  Dense dense_;
};

// What both directions need of a slice, on the device.
class DeviceSlice {
 public:
  DeviceSlice(const Setup& setup, Range kv_heads)
      : setup_(setup),
        kv_heads_(kv_heads),
        heads_{kv_heads.begin * setup.group, kv_heads.end * setup.group},
        q_(setup.q, heads_),
        k_(setup.k, kv_heads),
        v_(setup.v, kv_heads),
        keys_(setup.keys.data() + kv_heads.begin * setup.k.rows, kv_heads.size() * setup.k.rows) {}

  void forward(Forward& result) const {
    const Range rows = query_rows();
    const Buffer<double> lengths(setup_.query_lengths.data() + rows.begin, rows.size());
    const Buffer<SoftmaxSums> softmax(rows.size());
    Slice slice = common();
    slice.query_lengths = lengths.get();
    slice.softmax = softmax.get();

    const Index tasks = heads_.size() * tile_count(setup_.q.rows, kTile);
    launch({"compute LSE", tasks, sizeof(SoftmaxStorage)}, sum_softmax, slice, tasks);
    compute<Output::kO>("O", slice, result.o);

    std::vector<SoftmaxSums> sums(rows.size());
    softmax.copy_to(sums.data());
    for (Index i = 0; i < rows.size(); ++i) finish_row(setup_, rows.begin + i, sums[i], result);
  }

  void backward(const std::vector<QueryFacts>& facts, Backward& result) const {
    const DeviceTensor d_o(setup_.d_o, heads_);
    const Buffer<QueryFacts> queries(facts.data() + query_rows().begin, query_rows().size());
    Slice slice = common();
    slice.d_o = d_o.dense();
    slice.queries = queries.get();

    compute<Output::kDq>("dQ", slice, result.dq);
    compute<Output::kDk>("dK", slice, result.dk);
    compute<Output::kDv>("dV", slice, result.dv);
  }

 private:
  Range query_rows() const { return {heads_.begin * setup_.q.rows, heads_.end * setup_.q.rows}; }

  Slice common() const {
    return {.group = setup_.group,
            .q = q_.dense(),
            .k = k_.dense(),
            .v = v_.dense(),
            .d_o = {},
            .visibility = setup_.visibility,
            .envelope = setup_.envelope,
            .keys = keys_.get()};
  }

  template <Output Which>
  void compute(const std::string& name, const Slice& slice, Expected& result) const {
    const Index per_head = result.rows * result.columns;
    const Buffer<double> sum(heads_.size() * per_head);
    const Buffer<float> spread(heads_.size() * per_head);
    const Buffer<float> common(heads_.size() * per_head);
    const Sums sums = {result.rows, result.columns, sum.get(), spread.get(), common.get()};
    const Index tasks =
        heads_.size() * tile_count(sums.rows, kTile) * tile_count(sums.columns, kWidth);
    launch({"compute " + name, tasks, sizeof(SweepStorage)}, sweep<Which>, slice, sums, tasks);

    const Range heads = kByKey<Which> ? kv_heads_ : heads_;
    const Index count = heads.size() * per_head;
    const Buffer<double> value(count);
    const Buffer<float> sigma(count);
    launch({"finish " + name, tile_count(count, kThreads)}, finish<Which>, slice, sums, count,
           value.get(), sigma.get());
    value.copy_to(result.value.get() + heads.begin * per_head);
    sigma.copy_to(result.sigma.get() + heads.begin * per_head);
  }

  const Setup& setup_;
  Range kv_heads_, heads_;
  DeviceTensor q_, k_, v_;
  Buffer<KeyFacts> keys_;
};

}  // namespace

Forward sliced_forward(const Attention& attention, double slice_bytes) {
  const Setup setup(attention, Passes::kForward);
  Forward result = allocate_forward(setup);
  const Range all = {0, setup.kv_heads()};
  const Index length = slice_length(attention, Passes::kForward, slice_bytes);
  for (Index first = 0; first < all.end; first += length) {
    DeviceSlice(setup, all.piece(first, length)).forward(result);
  }
  return result;
}

Backward sliced_backward(const Attention& attention, const Forward& forward, double slice_bytes) {
  const Setup setup(attention, Passes::kForwardAndBackward);
  const std::vector<QueryFacts> facts = query_facts(setup, forward);
  Backward result = allocate_backward(setup);
  const Range all = {0, setup.kv_heads()};
  const Index length = slice_length(attention, Passes::kForwardAndBackward, slice_bytes);
  for (Index first = 0; first < all.end; first += length) {
    DeviceSlice(setup, all.piece(first, length)).backward(facts, result);
  }
  return result;
}

}  // namespace fmha::reference::gpu

namespace fmha::reference {

Forward gpu_forward(const Attention& attention) {
  return gpu::sliced_forward(attention, gpu::kSliceBytes);
}

Backward gpu_backward(const Attention& attention, const Forward& forward) {
  return gpu::sliced_backward(attention, forward, gpu::kSliceBytes);
}

}  // namespace fmha::reference
