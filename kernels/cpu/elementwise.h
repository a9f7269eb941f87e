// Kernels that make each element of a dense result from one element of each operand.
#pragma once

#include <cstdint>

#include "kernels/cpu/half.h"

namespace doppio::kernels {

// A matrix whose strides count elements. A stride of 0 broadcasts.
struct Plane {
  const void* data;
  int64_t row_stride, column_stride;
};

using UnaryKernel = void (*)(const void* x, void* y, int64_t count);
// The operands' column strides are 0 or 1, and `y` is a dense matrix that overlaps none of them.
using BroadcastKernel = void (*)(const Plane* operands, void* y, int64_t rows, int64_t columns);

// On floats. A bool is a byte, and any but 0 is true.
struct ElementwiseKernels {
  UnaryKernel abs, negative, sign, round, floor, ceil, sqrt, exp, log, erf;
  UnaryKernel from_bytes, from_halves, to_halves;

  BroadcastKernel add, subtract, multiply, divide, power;
  BroadcastKernel maximum, minimum;         // NaN wins
  BroadcastKernel equal, less, less_equal;  // to bools
  BroadcastKernel where;                    // (bools, if true, if false); keeps the bits, so any 4-byte type will do

  // to[row * to_stride + column] = from[column * from_stride + row], for any 4-byte type.
  void (*transpose)(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows, int64_t columns);
};

}  // namespace doppio::kernels
