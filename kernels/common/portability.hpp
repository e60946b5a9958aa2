#pragma once

#ifdef __CUDACC__
#define FMHA_HOST_DEVICE __host__ __device__ __forceinline__
#define FMHA_DEVICE __device__ __forceinline__
#else
#define FMHA_HOST_DEVICE inline
#endif
