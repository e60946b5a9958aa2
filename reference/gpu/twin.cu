// Takes each slice of the heads to the device, through the kernels, and back.
#include "reference/gpu/kernels.cuh"
#include "reference/gpu/runtime.cuh"
#include "reference/gpu/slices.hpp"
#include "reference/gpu/softmax.cuh"
#include "reference/results.hpp"

namespace fmha::reference::gpu {
namespace {

class DeviceTensor {
 public:
  DeviceTensor(const Tensor& tensor, Range heads)
      : buffer_(tensor.pack(heads).get(), heads.size() * tensor.rows * tensor.columns),
        dense_{buffer_.get(), tensor.element, heads.begin * tensor.rows, tensor.columns} {}

  const Dense& dense() const { return dense_; }

 private:
  Buffer<std::uint16_t> buffer_;
  Dense dense_;
};

// A part of an array, on the device.
template <class T>
class DevicePart {
 public:
  explicit DevicePart(Range part) : part_(part), buffer_(part.size()) {}
  DevicePart(const T* whole, Range part) : part_(part), buffer_(whole + part.begin, part.size()) {}

  Window<T> window() const { return {buffer_.get(), part_.begin}; }
  Window<const T> read_only() const { return {buffer_.get(), part_.begin}; }
  void copy_into(T* whole) const { buffer_.copy_to(whole + part_.begin); }
  void copy_to(T* part) const { buffer_.copy_to(part); }

 private:
  Range part_;
  Buffer<T> buffer_;
};

class DeviceTasks {
 public:
  explicit DeviceTasks(const std::vector<Task>& tasks)
      : buffer_(tasks.data(), static_cast<Index>(tasks.size())),
        tasks_{buffer_.get(), static_cast<Index>(tasks.size())} {}

  const Tasks& get() const { return tasks_; }

 private:
  Buffer<Task> buffer_;
  Tasks tasks_;
};

Range times(Range range, Index factor) { return {range.begin * factor, range.end * factor}; }

// What both directions need of a slice, on the device.
class DeviceSlice {
 public:
  DeviceSlice(const Setup& setup, Range kv_heads)
      : setup_(setup),
        kv_heads_(kv_heads),
        heads_(times(kv_heads, setup.layout.group())),
        query_rows_(times(heads_, setup.q.rows)),
        one_bias_(setup.bias.input.batch_stride == 0 && setup.bias.input.head_stride == 0 &&
                  (setup.bias.batch == 1 || setup.bias.used_rows == nullptr)),
        q_(setup.q, heads_),
        k_(setup.k, kv_heads),
        v_(setup.v, kv_heads),
        bias_(setup.bias, one_bias_ ? Range{0, at_most<Index>(heads_.size(), 1)} : heads_),
        keys_(setup.keys.data(), times(kv_heads, setup.k.rows)) {}

  void forward(Forward& result) const {
    const DevicePart<double> lengths(setup_.query_lengths.data(), query_rows_);
    const DevicePart<SoftmaxSums> softmax(query_rows_);
    Slice slice = common();
    slice.query_lengths = lengths.read_only();
    slice.softmax = softmax.window();

    const std::vector<Task> tiles = tasks(Axis::kQueries, setup_.layout.group());
    const DeviceTasks on_device(tiles);
    launch({"compute LSE", on_device.get().count, sizeof(SoftmaxStorage)}, sum_softmax, slice,
           on_device.get());
    compute<Output::kO>("O", slice, on_device.get(), on_device.get(), result.o);

    std::vector<SoftmaxSums> sums(query_rows_.size());
    softmax.copy_to(sums.data());
    for (const Task& tile : tiles) {
      for (Index i = tile.own.begin; i < tile.own.end; ++i) {
        finish_row(tile.head, i, sums[tile.head.query_row(i) - query_rows_.begin], result);
      }
    }
  }

  void backward(const std::vector<QueryFacts>& facts, Backward& result) const {
    const DeviceTensor d_o(setup_.d_o, heads_);
    const DevicePart<QueryFacts> queries(facts.data(), query_rows_);
    Slice slice = common();
    slice.d_o = d_o.dense();
    slice.queries = queries.read_only();
    compute_dq_and_dbias(slice, result);

    const DeviceTasks heads(tasks(Axis::kKeys, setup_.layout.group()));
    const DeviceTasks groups(tasks(Axis::kKeys, 1));
    compute<Output::kDk>("dK", slice, heads.get(), groups.get(), result.dk);
    compute<Output::kDv>("dV", slice, heads.get(), groups.get(), result.dv);
  }

 private:
  Slice common() const {
    Slice slice;
    slice.s = setup_.q.rows;
    slice.s_k = setup_.k.rows;
    slice.q = q_.dense();
    slice.k = k_.dense();
    slice.v = v_.dense();
    slice.bias = bias_.dense();
    slice.one_bias = one_bias_;
    slice.plain = setup_.plain;
    slice.dropout = setup_.layout.dropout();
    slice.envelope = setup_.envelope;
    slice.keys = keys_.read_only();
    return slice;
  }

  std::vector<Task> tasks(Axis axis, Index members) const {
    return tasks_of(setup_.layout, kv_heads_, members, axis, kTile);
  }

  void compute_dq_and_dbias(Slice slice, Backward& result) const {
    const Range elements = times(query_rows_, result.dbias.columns);
    const DevicePart<double> dbias(result.dbias.value.get(), elements);
    const DevicePart<float> sigma(result.dbias.sigma.get(), elements);
    slice.dbias = dbias.window();
    slice.dbias_sigma = sigma.window();
    const DeviceTasks tiles(tasks(Axis::kQueries, setup_.layout.group()));
    compute<Output::kDq>("dQ", slice, tiles.get(), tiles.get(), result.dq);
    dbias.copy_into(result.dbias.value.get());
    sigma.copy_into(result.dbias.sigma.get());
  }

  template <Output Which>
  void compute(const std::string& name, const Slice& slice, const Tasks& to_sum,
               const Tasks& to_finish, Expected& result) const {
    const Index per_head = result.rows * result.columns;
    const DevicePart<double> sum(times(heads_, per_head));
    const DevicePart<float> spread(times(heads_, per_head));
    const DevicePart<float> common(times(heads_, per_head));
    const Sums sums = {result.columns, sum.window(), spread.window(), common.window()};
    launch({"compute " + name, to_sum.count * width_count(sums.columns), sizeof(SweepStorage)},
           sweep<Which>, slice, sums, to_sum);

    const Range elements = times(kByKey<Which> ? kv_heads_ : heads_, per_head);
    const DevicePart<double> value(elements);
    const DevicePart<float> sigma(elements);
    launch({"finish " + name, to_finish.count}, finish<Which>, slice, sums, to_finish,
           value.window(), sigma.window());
    value.copy_into(result.value.get());
    sigma.copy_into(result.sigma.get());
  }

  const Setup& setup_;
  Range kv_heads_, heads_, query_rows_;
  bool one_bias_;
  DeviceTensor q_, k_, v_, bias_;
  DevicePart<KeyFacts> keys_;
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
  conclude(setup, result);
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
  conclude(setup, forward, result);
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
