// What CUDA gives a kernel, for a host compiler. It includes no header, so that a kernel compiles in a moment.
#pragma once

#define __device__
#define __global__
#define __shared__ static  // one block runs at a time

namespace shim {

struct Dimension {
  unsigned x;
};

// Runs `thread` for each thread of each block, and switches to another wherever one has to wait.
void run_grid(unsigned blocks, unsigned block_threads, void (*thread)(void*), void* context);
void wait_for_block();
// Gives what the thread of the warp whose lane is this one's xor `distance` passed.
unsigned long long exchange_in_warp(unsigned mask, unsigned long long bits, int distance);

template <class To, class From>
To same_bits(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To));
  return to;
}

template <class T>
T take(const char*& parameters) {
  static_assert(alignof(T) == 8, "a launch packs parameters as 8-byte fields");
  T value;
  __builtin_memcpy(&value, parameters, sizeof(T));
  parameters += sizeof(T);
  return value;
}

template <class... Parameters>
struct Launch {
  Launch(void (*kernel)(Parameters...), unsigned blocks, unsigned block_threads, Parameters... parameters) {
    auto thread = [&] { kernel(parameters...); };
    run_grid(blocks, block_threads, [](void* context) { (*static_cast<decltype(thread)*>(context))(); }, &thread);
  }
};

template <class... Parameters>
void launch(void (*kernel)(Parameters...), unsigned blocks, unsigned block_threads, const char* parameters) {
  Launch<Parameters...>{kernel, blocks, block_threads, take<Parameters>(parameters)...};  // braces go left to right
}

template <class... Parameters>
constexpr int parameter_bytes(void (*)(Parameters...)) {
  return (sizeof(Parameters) + ...);
}

}  // namespace shim

#define SHIM_EXPORT_KERNEL(kernel)                                                                               \
  extern "C" [[gnu::visibility("default")]] int shim_parameter_bytes() { return shim::parameter_bytes(kernel); } \
  extern "C" [[gnu::visibility("default")]] void shim_launch(unsigned blocks, unsigned threads, const char* p) { \
    shim::launch(kernel, blocks, threads, p);                                                                    \
  }

extern shim::Dimension threadIdx, blockIdx, blockDim, gridDim;

inline void __syncthreads() { shim::wait_for_block(); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return shim::same_bits<T>(shim::exchange_in_warp(mask, shim::same_bits<unsigned long long>(value), distance));
}

inline unsigned long long atomicCAS(unsigned long long* address, unsigned long long old, unsigned long long next) {
  return __sync_val_compare_and_swap(address, old, next);
}

inline float __uint_as_float(unsigned bits) { return shim::same_bits<float>(bits); }
inline unsigned __float_as_uint(float x) { return shim::same_bits<unsigned>(x); }
inline double __longlong_as_double(long long bits) { return shim::same_bits<double>(bits); }

// The twins of the PTX in common.cuh.
inline float half_to_float(unsigned short bits) { return shim::same_bits<_Float16>(bits); }
inline unsigned short round_to_half(float x) { return shim::same_bits<unsigned short>(static_cast<_Float16>(x)); }
inline unsigned short round_to_half(double x) { return shim::same_bits<unsigned short>(static_cast<_Float16>(x)); }

#define SHIM_MATH(name)                                           \
  template <class... Others>                                      \
  float name(float x, Others... others) {                         \
    return __builtin_##name##f(x, static_cast<float>(others)...); \
  }                                                               \
  template <class... Others>                                      \
  double name(double x, Others... others) {                       \
    return __builtin_##name(x, static_cast<double>(others)...);   \
  }

// clang-format off
SHIM_MATH(acos) SHIM_MATH(acosh) SHIM_MATH(asin) SHIM_MATH(asinh) SHIM_MATH(atan) SHIM_MATH(atanh) SHIM_MATH(ceil)
SHIM_MATH(cos) SHIM_MATH(cosh) SHIM_MATH(erf) SHIM_MATH(exp) SHIM_MATH(expm1) SHIM_MATH(fabs) SHIM_MATH(floor)
SHIM_MATH(fma) SHIM_MATH(fmod) SHIM_MATH(log) SHIM_MATH(log1p) SHIM_MATH(pow) SHIM_MATH(rint) SHIM_MATH(sin)
SHIM_MATH(sinh) SHIM_MATH(sqrt) SHIM_MATH(tan) SHIM_MATH(tanh)
    // clang-format on
