// For scripts/lint: loads and stores with a cache hint, which clang 14's CUDA headers lack.
#pragma once
#pragma clang system_header

template <class T>
__device__ T __ldcg(const T* from);
template <class T>
__device__ T __ldcs(const T* from);
template <class T>
__device__ void __stcg(T* to, T value);
template <class T>
__device__ void __stcs(T* to, T value);
