// Takes each slice of the heads to the device, through the kernels, and back.
#include <optional>

#include "reference/gpu/buffers.cuh"
#include "reference/results.hpp"

namespace fmha::reference::gpu {
namespace {

// With a thread for each of so many items.
Launch over(const std::string& action, Index items) {
  return {action, tile_count(items, kThreads)};
}

// What both directions need of a slice, on the device.
class DeviceSlice {
 public:
  DeviceSlice(Arena& arena, const Setup& setup, const DevicePattern& pattern, Range kv_heads)
      : arena_(arena),
        setup_(setup),
        pattern_(pattern),
        kv_heads_(kv_heads),
        heads_(times(kv_heads, setup.layout.group())),
        query_rows_(times(heads_, setup.q.rows)),
        one_bias_(setup.bias.input.batch_stride == 0 && setup.bias.input.head_stride == 0 &&
                  (setup.bias.batch == 1 || setup.bias.used_rows == nullptr)),
        query_factors_(arena, setup, setup.q, heads_),
        key_factors_(arena, setup, setup.k, kv_heads),
        value_factors_(arena, setup, setup.v, kv_heads),
        q_(arena, setup.q, heads_),
        k_(arena, setup.k, kv_heads),
        v_(arena, setup.v, kv_heads, value_factors_.window().data),
        bias_(arena, setup.bias, one_bias_ ? Range{0, at_most<Index>(heads_.size(), 1)} : heads_),
        keys_(arena, setup.keys.data(), times(kv_heads, setup.k.rows)),
        query_profiles_(arena, setup.query_profiles.data(),
                        times(query_rows_, setup.has_8_bits() ? 1 : 0)),
        key_profiles_(arena, setup.key_profiles.data(),
                      times(kv_heads, setup.has_8_bits() ? setup.k.rows : 0)) {}

  void forward(Forward& result) const {
    const DevicePart<double> lengths(arena_, setup_.query_lengths.data(), query_rows_);
    const DevicePart<Index> seen_keys(arena_, setup_.counts.keys.data(), query_rows_);
    const DevicePart<SoftmaxSums> softmax(arena_, query_rows_);
    Slice slice = common();
    slice.query_lengths = lengths.read_only();
    slice.seen_keys = seen_keys.read_only();
    slice.softmax = softmax.window();

    const std::vector<Task> tiles = tasks(Axis::kQueries, setup_.layout.group());
    if (setup_.layout.has_lists()) {
      forward_lists(slice, result.o);
    } else {
      const DeviceTasks on_device(arena_, tiles);
      compute<Output::kO>("O", slice, on_device.get(), on_device.get(), result.o);
    }

    std::vector<SoftmaxSums> sums(query_rows_.size());
    softmax.copy_to(sums.data());
    for (const Task& tile : tiles) {
      for (Index i = tile.own.begin; i < tile.own.end; ++i) {
        finish_row(tile.head, i, sums[tile.head.query_row(i) - query_rows_.begin], result);
      }
    }
  }

  // `scattered` is there with lists.
  void backward(const std::vector<QueryFacts>& facts, std::vector<LostDs>& lost,
                std::optional<ScatteredSums>& scattered, Backward& result) const {
    const DenseTensor d_o(arena_, setup_.d_o, heads_);
    const DevicePart<QueryFacts> queries(arena_, facts.data(), query_rows_);
    Slice slice = common();
    slice.d_o = d_o.get();
    slice.queries = queries.read_only();
    if (scattered) {
      return with_query_outputs(slice, lost, result, [&](const Slice& whole) {
        backward_lists(whole, *scattered, result);
      });
    }
    with_query_outputs(slice, lost, result, [&](const Slice& whole) {
      const DeviceTasks tiles(arena_, tasks(Axis::kQueries, setup_.layout.group()));
      compute<Output::kDq>("dQ", whole, tiles.get(), tiles.get(), result.dq);
    });

    const DeviceTasks heads(arena_, tasks(Axis::kKeys, setup_.layout.group()));
    const DeviceTasks groups(arena_, tasks(Axis::kKeys, 1));
    compute<Output::kDk>("dK", slice, heads.get(), groups.get(), result.dk);
    compute<Output::kDv>("dV", slice, heads.get(), groups.get(), result.dv);
  }

 private:
  Slice common() const {
    Slice slice;
    slice.s = setup_.q.rows;
    slice.s_k = setup_.k.rows;
    slice.d = static_cast<double>(setup_.q.columns);
    slice.d_v = static_cast<double>(setup_.v.columns);
    slice.q = q_.get();
    slice.k = k_.get();
    slice.v = v_.get();
    slice.bias = bias_.get();
    slice.one_bias = one_bias_;
    slice.plain = setup_.plain;
    slice.dropout = setup_.layout.dropout();
    slice.envelope = setup_.envelope;
    slice.keys = keys_.read_only();
    slice.query_factors = query_factors_.window();
    slice.key_factors = key_factors_.window();
    slice.query_profiles = query_profiles_.read_only();
    slice.key_profiles = key_profiles_.read_only();
    return slice;
  }

  std::vector<Task> tasks(Axis axis, Index members) const {
    std::vector<Task> all = tasks_of(setup_.layout, kv_heads_, members, axis);
    for (Task& task : all) pattern_.redirect(task.head.visibility.pattern);
    return all;
  }

  // Calls run(slice) with room for dbias and `lost`, and fetches those.
  template <class Run>
  void with_query_outputs(Slice slice, std::vector<LostDs>& lost, Backward& result, Run run) const {
    const Range elements = times(query_rows_, result.dbias.columns);
    const DevicePart<double> dbias(arena_, result.dbias.value.get(), elements);
    const DevicePart<float> sigma(arena_, result.dbias.sigma.get(), elements);
    const DevicePart<LostDs> own_lost(arena_, lost.data(), query_rows_);
    slice.lost = own_lost.window();
    slice.dbias = dbias.window();
    slice.dbias_sigma = sigma.window();
    run(slice);
    own_lost.copy_into(lost.data());
    dbias.copy_into(result.dbias.value.get());
    sigma.copy_into(result.dbias.sigma.get());
  }

  void forward_lists(const Slice& slice, Expected& result) const {
    const DeviceLists lists(arena_, setup_, pattern_, kv_heads_, 1);
    const DeviceResult o(arena_, result, heads_);
    for (const ListBatch& batch : lists.batches()) {
      const Index rows = batch.count * batch.group;
      launch(over("score its lists", batch.scores()), score_lists, slice, batch);
      launch(over("weigh its lists", rows), exponentiate_lists, slice, batch);
      launch(over("compute O", rows * result.columns), sum_lists<Output::kO>, slice, batch,
             result.columns, o.value(), o.sigma());
    }
    o.fetch("O");
  }

  void backward_lists(const Slice& slice, ScatteredSums& scattered, Backward& result) const {
    const DeviceLists lists(arena_, setup_, pattern_, kv_heads_, 3);
    const DeviceResult dq(arena_, result.dq, heads_);
    const DeviceSums dk(arena_, result.dk, scattered.dk_common, kv_heads_);
    const DeviceSums dv(arena_, result.dv, scattered.dv_common, kv_heads_);
    for (const ListBatch& batch : lists.batches()) {
      const Index places = batch.count * batch.length;
      launch(over("weigh its lists", batch.scores()), differentiate_lists, slice, batch);
      launch(over("compute dQ", batch.count * batch.group * result.dq.columns),
             sum_lists<Output::kDq>, slice, batch, result.dq.columns, dq.value(), dq.sigma());
      launch(over("compute dK", places * result.dk.columns), scatter_lists<Output::kDk>, slice,
             batch, dk.get());
      launch(over("compute dV", places * result.dv.columns), scatter_lists<Output::kDv>, slice,
             batch, dv.get());
    }
    dq.fetch("the gradients");
    dk.fetch();
    dv.fetch();
  }

  template <Output Which>
  void compute(const std::string& name, const Slice& slice, const Tasks& to_sum,
               const Tasks& to_finish, Expected& result) const {
    const Index per_head = result.rows * result.columns;
    const DevicePart<double> sum(arena_, times(heads_, per_head));
    const DevicePart<float> spread(arena_, times(heads_, per_head));
    const DevicePart<float> common(arena_, times(heads_, per_head));
    const Sums sums = {result.columns, sum.window(), spread.window(), common.window()};
    launch({"compute " + name, to_sum.count * width_count(sums.columns), sizeof(Shared<Which>)},
           sweep<Which>, slice, sums, to_sum);

    const DeviceResult finished(arena_, result, kByKey<Which> ? kv_heads_ : heads_);
    launch({"finish " + name, to_finish.count}, finish<Which>, slice, sums, to_finish,
           finished.value(), finished.sigma());
    finished.fetch(name);
  }

  Arena& arena_;
  const Setup& setup_;
  const DevicePattern& pattern_;
  Range kv_heads_, heads_, query_rows_;
  bool one_bias_;
  DeviceFactors query_factors_, key_factors_, value_factors_;
  DenseTensor q_, k_, v_;
  PackedTensor bias_;
  DevicePart<KeyFacts> keys_;
  DevicePart<RowProfiles> query_profiles_, key_profiles_;
};

}  // namespace

Forward sliced_forward(const Attention& attention, double slice_bytes) {
  const Setup setup(attention);
  Forward result = allocate_forward(setup);
  const Range all = {0, setup.kv_heads()};
  const Index length = slice_length(attention, Passes::kForward, slice_bytes);
  Arena arena(slice_device_bytes(attention, Passes::kForward, length));
  const DevicePattern pattern(arena, attention);
  for (Index first = 0; first < all.end; first += length) {
    DeviceSlice(arena, setup, pattern, all.piece(first, length)).forward(result);
  }
  conclude(setup, result);
  return result;
}

Backward sliced_backward(const Attention& attention, const Forward& forward, double slice_bytes) {
  const Setup setup(attention, &forward);
  const std::vector<QueryFacts> facts = query_facts(setup, forward);
  std::vector<LostDs> lost(facts.size());
  Backward result = allocate_backward(setup);
  std::optional<ScatteredSums> scattered;
  if (setup.layout.has_lists()) scattered.emplace(setup, result);
  const Range all = {0, setup.kv_heads()};
  const Index length = slice_length(attention, Passes::kForwardAndBackward, slice_bytes);
  Arena arena(slice_device_bytes(attention, Passes::kForwardAndBackward, length));
  const DevicePattern pattern(arena, attention);
  for (Index first = 0; first < all.end; first += length) {
    DeviceSlice(arena, setup, pattern, all.piece(first, length))
        .backward(facts, lost, scattered, result);
  }
  if (scattered) scattered->finish(setup, result);
  conclude(setup, forward, facts, lost, result);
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
