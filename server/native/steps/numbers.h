// How steps serve every numeric type without being compiled for each.
//
// A step computes in one of four working types: float32, float64, int64 or uint64. Narrower operands are converted on
// the way in, and the result on the way out. So 16-bit floats are rounded once, and integers wrap as their own type
// would.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <type_traits>

#include "executor/step.h"

namespace doppio {

constexpr bool is_number_or_bool(DType dtype) { return dtype <= DType::kFloat64; }
constexpr bool is_float(DType dtype) { return dtype >= DType::kFloat16 && dtype <= DType::kFloat64; }

constexpr DType working_type(DType dtype) {
  if (dtype == DType::kFloat64 || dtype == DType::kUint64) return dtype;
  return is_float(dtype) ? DType::kFloat32 : DType::kInt64;
}

// Calls `fn(T())`, where T is the working type of `dtype`.
template <typename Fn>
auto with_working_type(DType dtype, Fn fn) {
  switch (working_type(dtype)) {
    case DType::kFloat32:
      return fn(float());
    case DType::kFloat64:
      return fn(double());
    case DType::kUint64:
      return fn(uint64_t());
    default:
      return fn(int64_t());
  }
}

// As the Cast primitive. Shares the memory of a tensor that already has that type.
Tensor converted(const Tensor& x, DType dtype, StepContext& context);

// A step that hands `step` the listed operands as `dtype`, and converts its first result to the type in `spec`. It is
// `step` itself where there is nothing to convert, or that is null.
std::unique_ptr<Step> converting(const StepSpec& spec, std::initializer_list<int> operands, DType dtype,
                                 std::unique_ptr<Step> step);

// The step that `make(T())` gives for the working type T of the listed operands. Null for strings.
template <typename Make>
std::unique_ptr<Step> numeric_step(const StepSpec& spec, std::initializer_list<int> operands, Make make) {
  const DType dtype = spec.input(*operands.begin()).dtype;
  if (!is_number_or_bool(dtype)) return nullptr;
  return converting(spec, operands, working_type(dtype), with_working_type(dtype, make));
}

// Arithmetic on working types, in which integers wrap and NaN wins.
namespace scalar {

template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <typename T>
T add(T a, T b) {
  return Wrapping<T>(a) + Wrapping<T>(b);
}
template <typename T>
T subtract(T a, T b) {
  return Wrapping<T>(a) - Wrapping<T>(b);
}
template <typename T>
T multiply(T a, T b) {
  return Wrapping<T>(a) * Wrapping<T>(b);
}
template <typename T>
T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}
template <typename T>
T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

}  // namespace scalar
}  // namespace doppio
