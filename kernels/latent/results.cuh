// Where a job's rows go: to O, or to its split's partial result.
#pragma once

#include "latent/tasks.cuh"

namespace fmha::kernels::latent {

template <Element Type, LatentTile Tile>
class Results {
 public:
  FMHA_DEVICE Results(const Params& params, const DecodeJob& job)
      : params_(params), job_(job), is_partial_(uniform(job.splits) > 1) {}

  FMHA_DEVICE bool is_narrow() const {
    return is_fp8(Type) && is_partial_ && params_.narrow_partials;
  }
  FMHA_DEVICE int value_bytes() const {
    return (is_partial_ ? !is_narrow() : params_.fp32_output) ? 4 : 2;
  }
  FMHA_DEVICE int columns() const { return is_partial_ ? kValueDim : params_.value_dim; }

  FMHA_DEVICE char* row(int index) const {
    if (is_partial_) return reinterpret_cast<char*>(partial(index));
    return reinterpret_cast<char*>(params_.o.data) +
           job_.offset_in(params_.o, job_.row(index)) * value_bytes();
  }

  FMHA_DEVICE void store_lse(int index, Lse lse) const {
    if (is_partial_) {
      *reinterpret_cast<Lse*>(partial(index) + kValueDim) = lse;
    } else if (params_.lse != nullptr) {
      params_.lse[job_.lse_index(params_, job_.row(index))] = lse.value();
    }
  }

  FMHA_DEVICE void store_unit(int index, float unit) const {
    partial(index)[decode::unit_place(kValueDim)] = unit;
  }

 private:
  FMHA_DEVICE float* partial(int index) const {
    return Combiner<Type, Tile>(params_, job_).partial_row(index, job_.split);
  }

  const Params& params_;
  const DecodeJob& job_;
  bool is_partial_;
};

// Another lane's address.
FMHA_DEVICE char* from_lane(char* address, int lane) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address passed between lanes
  return reinterpret_cast<char*>(
      __shfl_sync(kWholeWarp, reinterpret_cast<uint64_t>(address), lane));
}

}  // namespace fmha::kernels::latent
