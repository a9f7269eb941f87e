// The elementwise functions whose meaning is not that of a C++ operator or library function. Integers wrap.
#pragma once

#include "activations.cuh"
#include "faults.cuh"

// The type in which arithmetic cannot overflow.
template <class T>
__device__ auto wrapping(T x) {
  if constexpr (kIsFloat<T>) {
    return x;
  } else {
    return static_cast<unsigned long long>(x);
  }
}

template <class T>
__device__ T negative(T x) {
  return static_cast<T>(-wrapping(x));
}

template <class T>
__device__ T absolute(T x) {
  if constexpr (kIsFloat<T>) {
    return fabs(x);
  } else {
    return x < T() ? negative(x) : x;
  }
}

template <class T>
__device__ T sign(T x) {
  return is_nan(x) ? x : static_cast<T>((x > T()) - (x < T()));
}

template <class T>
__device__ T invert(T x) {
  if constexpr (kSame<T, bool>) {
    return !x;
  } else {
    return static_cast<T>(~x);
  }
}

template <class T>
__device__ bool is_minus_one(T x) {
  return x < T() && x == static_cast<T>(-1);
}

template <class T>
__device__ T divide(T a, T b, const Faults& faults) {
  if constexpr (kIsFloat<T>) {
    return a / b;
  } else {
    if (b == 0) faults.report(kDivisionByZero);
    return b == 0 || is_minus_one(b) ? negative(a) : static_cast<T>(a / b);
  }
}

// Has the sign of the dividend.
template <class T>
__device__ T truncated_remainder(T a, T b, const Faults& faults) {
  if constexpr (kIsFloat<T>) {
    return fmod(a, b);
  } else {
    if (b == 0) faults.report(kDivisionByZero);
    return b == 0 || is_minus_one(b) ? T() : static_cast<T>(a % b);
  }
}

// Has the sign of the divisor.
template <class T>
__device__ T floored_remainder(T a, T b, const Faults& faults) {
  const T rest = truncated_remainder(a, b, faults);
  return rest != 0 && (rest < T()) != (b < T()) ? static_cast<T>(rest + b) : rest;
}

template <class T>
__device__ T power(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return pow(base, exponent);
  } else {
    if (exponent < T() && absolute(base) != 1) return 0;  // a fraction truncates
    unsigned long long result = 1, factor = wrapping(base);
    for (auto bits = wrapping(exponent); bits; bits >>= 1, factor *= factor) {
      if (bits & 1) result *= factor;
    }
    return static_cast<T>(result);
  }
}

template <class T>
__device__ T shift_left(T x, T bits) {
  return wrapping(bits) < 8 * sizeof(T) ? static_cast<T>(wrapping(x) << bits) : T();
}

template <class T>
__device__ T shift_right(T x, T bits) {
  return static_cast<T>(wrapping(bits) < 8 * sizeof(T) ? x >> bits : -(x < T()));
}

// A float that is NaN or outside int32 (for targets up to that) or int64 becomes the lowest of that type.
template <class To, class From>
__device__ auto cast(From x) {
  if constexpr (kIsFloat<From> && !kIsFloat<Wide<To>> && !kSame<To, bool>) {
    constexpr From kLimit = sizeof(To) < 4 || kSame<To, int> ? 0x1p31 : 0x1p63;
    if (kSame<To, unsigned long long> && x >= kLimit && x < 2 * kLimit) return static_cast<To>(x);
    return static_cast<To>(static_cast<Index>(x >= -kLimit && x < kLimit ? x : -kLimit));
  } else {
    return x;
  }
}
