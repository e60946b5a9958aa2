// What the GPU twin keeps on the device. Each class lends its memory from an Arena.
#pragma once

#include "reference/gpu/lists.cuh"
#include "reference/gpu/runtime.cuh"
#include "reference/pages.hpp"
#include "reference/setup.hpp"
#include "reference/sizes.hpp"

namespace fmha::reference::gpu {

class PackedTensor {
 public:
  PackedTensor(Arena& arena, const Tensor& tensor, Range heads)
      : buffer_(arena, tensor.pack(heads).get(), heads.size() * tensor.rows * tensor.columns),
        packed_{buffer_.get(), tensor.element, heads.begin * tensor.rows,
                heads.size() * tensor.rows, tensor.columns} {}

  const Packed& get() const { return packed_; }

 private:
  Buffer<std::uint16_t> buffer_;
  Packed packed_;
};

// Those of some heads of an input, on the device.
class DeviceFactors {
 public:
  DeviceFactors(Arena& arena, const Setup& setup, const Tensor& tensor, Range heads)
      : rows_{heads.begin * tensor.rows,
              (setup.quantisation.has_factors ? heads.end : heads.begin) * tensor.rows},
        buffer_(arena, gather(tensor, rows_).data(), rows_.size()) {}

  Window<const float> window() const {
    return {rows_.size() > 0 ? buffer_.get() : nullptr, rows_.begin};
  }

 private:
  static std::vector<float> gather(const Tensor& tensor, Range rows) {
    std::vector<float> factors(rows.size());
    for (Index n = 0; n < rows.size(); ++n) factors[n] = tensor.factor(rows.begin + n);
    return factors;
  }

  Range rows_;
  Buffer<float> buffer_;
};

class DenseTensor {
 public:
  DenseTensor(Arena& arena, const Tensor& tensor, Range heads, const float* factors = nullptr)
      : strips_(tile_count(heads.size() * tensor.rows, kSquare)),
        buffer_(arena, strips_ * kSquare * pitch_of(tensor.columns)),
        dense_{buffer_.get(), heads.begin * tensor.rows, pitch_of(tensor.columns)} {
    const PackedTensor packed(arena, tensor, heads);
    launch({"widen its inputs", strips_}, widen, packed.get(), factors, dense_);
  }

  const Dense& get() const { return dense_; }

 private:
  Index strips_;
  Buffer<Word> buffer_;
  Dense dense_;
};

// A part of an array, on the device.
template <class T>
class DevicePart {
 public:
  DevicePart(Arena& arena, Range part) : part_(part), buffer_(arena, part.size()) {}
  DevicePart(Arena& arena, const T* whole, Range part)
      : part_(part), buffer_(arena, whole + part.begin, part.size()) {}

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
  DeviceTasks(Arena& arena, const std::vector<Task>& tasks)
      : buffer_(arena, tasks.data(), static_cast<Index>(tasks.size())),
        tasks_{buffer_.get(), static_cast<Index>(tasks.size())} {}

  const Tasks& get() const { return tasks_; }

 private:
  Buffer<Task> buffer_;
  Tasks tasks_;
};

// All of the pattern's tensor, which every slice reads.
class DevicePattern {
 public:
  DevicePattern(Arena& arena, const Attention& attention)
      : on_host_(attention.pattern.data),
        buffer_(arena, on_host_, saturate(pattern_bytes(attention))) {}

  void redirect(Pattern& of_head) const {
    if (of_head.rows > 0) of_head.data = buffer_.get() + (of_head.data - on_host_);
  }

 private:
  const std::uint8_t* on_host_;
  Buffer<std::uint8_t> buffer_;
};

inline Range times(Range range, Index factor) { return {range.begin * factor, range.end * factor}; }

// An output on the device, for some of its heads.
class DeviceResult {
 public:
  DeviceResult(Arena& arena, Expected& result, Range heads)
      : result_(result),
        elements_(times(heads, result.rows * result.columns)),
        value_(arena, elements_),
        sigma_(arena, elements_) {}

  Window<double> value() const { return value_.window(); }
  Window<float> sigma() const { return sigma_.window(); }

  void fetch(const std::string& name) const {
    // The host has nothing else to do while the kernels run, and the copy would do this on one
    // core.
    fault_in(result_.value.get() + elements_.begin, elements_.size() * sizeof(double));
    fault_in(result_.sigma.get() + elements_.begin, elements_.size() * sizeof(float));
    wait("compute " + name);
    value_.copy_into(result_.value.get());
    sigma_.copy_into(result_.sigma.get());
  }

 private:
  Expected& result_;
  Range elements_;
  DevicePart<double> value_;
  DevicePart<float> sigma_;
};

// Those of ScatteredSums for dK or dV, on the device.
class DeviceSums {
 public:
  DeviceSums(Arena& arena, Expected& result, std::vector<float>& common, Range heads)
      : result_(result),
        on_host_(common),
        elements_(times(heads, result.rows * result.columns)),
        value_(arena, result.value.get(), elements_),
        spread_(arena, result.sigma.get(), elements_),
        common_(arena, common.data(), elements_) {}

  Sums get() const {
    return {result_.columns, value_.window(), spread_.window(), common_.window()};
  }

  void fetch() const {
    value_.copy_into(result_.value.get());
    spread_.copy_into(result_.sigma.get());
    common_.copy_into(on_host_.data());
  }

 private:
  Expected& result_;
  std::vector<float>& on_host_;
  Range elements_;
  DevicePart<double> value_;
  DevicePart<float> spread_, common_;
};

class DeviceLists {
 public:
  // `outputs` is how many have terms of their own.
  DeviceLists(Arena& arena, const Setup& setup, const DevicePattern& pattern, Range kv_heads,
              Index outputs)
      : work_(setup.layout, kv_heads),
        length_(setup.layout.list_length()),
        group_(setup.layout.group()),
        batch_(kv_heads.size() * list_batch(setup.q.rows, group_, length_)),
        heads_(arena, redirected(work_.heads, pattern).data(), count(work_.heads)),
        keys_(arena, work_.keys.data(), count(work_.keys)),
        tasks_(arena, work_.tasks.data(), count(work_.tasks)),
        terms_(arena, outputs * batch_ * length_ * group_) {}

  std::vector<ListBatch> batches() const {
    std::vector<ListBatch> all;
    for (Index first = 0; first < count(work_.tasks); first += batch_) {
      all.push_back({heads_.get(), keys_.get(), tasks_.get() + first,
                     at_most(batch_, count(work_.tasks) - first), length_, group_, terms_.get()});
    }
    return all;
  }

 private:
  template <class T>
  static Index count(const std::vector<T>& all) {
    return static_cast<Index>(all.size());
  }

  static std::vector<Head> redirected(std::vector<Head> heads, const DevicePattern& pattern) {
    for (Head& head : heads) pattern.redirect(head.visibility.pattern);
    return heads;
  }

  ListWork work_;
  Index length_, group_, batch_;
  Buffer<Head> heads_;
  Buffer<std::int32_t> keys_;
  Buffer<ListTask> tasks_;
  Buffer<Term> terms_;
};

}  // namespace fmha::reference::gpu
