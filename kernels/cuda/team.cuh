// The threads that work through one line of a tensor: a whole block of whole warps, or one thread alone.
#pragma once

#include "common.cuh"

struct Team {
  Index is_block;

  __device__ Index first_line() const { return is_block ? blockIdx.x : first_item(); }
  __device__ Index line_step() const { return is_block ? gridDim.x : item_step(); }
  __device__ Index member() const { return is_block ? threadIdx.x : 0; }
  __device__ Index size() const { return is_block ? blockDim.x : 1; }

  // Every member must call it, and all get the same result.
  template <class T, class Combine>
  __device__ T reduce(T value, Combine combine) const {
    constexpr unsigned kWarpSize = 32, kMaxWarps = 32;
    __shared__ T of_warps[kMaxWarps];
    if (!is_block) return value;
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(~0u, value, distance));
    }
    if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = value;
    __syncthreads();
    value = of_warps[0];
    for (unsigned warp = 1; warp < blockDim.x / kWarpSize; ++warp) value = combine(value, of_warps[warp]);
    __syncthreads();  // before the next call writes
    return value;
  }

  template <class T>
  __device__ T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }
};

// The lines along the middle axis of [outer, length, inner].
struct Lines {
  Index count, length, inner;

  __device__ Index offset(Index line, Index place) const {
    return (line / inner * length + place) * inner + line % inner;
  }
};
