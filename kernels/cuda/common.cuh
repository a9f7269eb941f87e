// What every kernel is written with. No kernel includes a system header, so NVRTC needs none.
//
// A .cu file holds one kernel, named after it. Whoever compiles it first defines the types and constants that its
// opening comment lists. Every parameter is made of 8-byte fields, so a launch packs them with no padding. Tensors are
// row-major, an absent or empty one is null, and any grid gives the right result.
#pragma once

using Index = long long;
constexpr int kMaxRank = 12;

struct Half {
  unsigned short bits;
};

struct BFloat16 {
  unsigned short bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
template <class T>
constexpr bool kIsFloat = kSame<T, float> || kSame<T, double>;

#ifdef __CUDACC_RTC__
__device__ inline float half_to_float(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

__device__ inline unsigned short round_to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

__device__ inline unsigned short round_to_half(double x) {
  unsigned short bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x));
  return bits;
}
#endif

// 16-bit floats are computed as float, and rounded once when they are stored.
template <class T>
__device__ T widen(T x) {
  return x;
}
__device__ inline float widen(Half x) { return half_to_float(x.bits); }
__device__ inline float widen(BFloat16 x) { return __uint_as_float(static_cast<unsigned>(x.bits) << 16); }

template <class T>
using Wide = decltype(widen(T()));

template <class T, class From>
__device__ T narrow(From x) {
  if constexpr (kSame<T, Half> && kSame<From, double>) {
    return {round_to_half(x)};
  } else if constexpr (kSame<T, Half>) {
    return {round_to_half(static_cast<float>(x))};
  } else if constexpr (kSame<T, BFloat16>) {
    const unsigned bits = __float_as_uint(static_cast<float>(x));
    return {static_cast<unsigned short>((bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0
                                                                         : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else {
    return static_cast<T>(x);
  }
}

// Infinite for floats.
template <class T>
__device__ T highest() {
  if constexpr (kIsFloat<T>) {
    return __uint_as_float(0x7f800000);
  } else {
    return static_cast<T>(~0ull >> (64 - 8 * sizeof(T) + (static_cast<T>(-1) < T())));
  }
}

template <class T>
__device__ T lowest() {
  if constexpr (kIsFloat<T>) {
    return -highest<T>();
  } else {
    return static_cast<T>(-1) < T() ? static_cast<T>(-highest<T>() - 1) : T();
  }
}

template <class T>
__device__ bool is_nan(T x) {
  if constexpr (kIsFloat<T>) {
    return x != x;
  } else {
    return false;
  }
}

// NaN wins both.
template <class T>
__device__ T maximum(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}

template <class T>
__device__ T minimum(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

// Each thread takes the items from `first_item()` on, `item_step()` apart.
__device__ inline Index first_item() { return static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline Index item_step() { return static_cast<Index>(gridDim.x) * blockDim.x; }

// Where the items of a row-major walk lie, in elements. It has at least one axis, and none is empty.
struct Layout {
  Index rank, sizes[kMaxRank], strides[kMaxRank];

  __device__ Index offset(Index item) const {
    Index result = 0;
#pragma unroll 1  // copies of a 64-bit division would double the time to compile
    for (Index axis = rank - 1; axis > 0; --axis) {
      result += item % sizes[axis] * strides[axis];
      item /= sizes[axis];
    }
    return result + item * strides[0];
  }
};
