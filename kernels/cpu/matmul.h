#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/gemm.h"
#include "kernels/cpu/scratch.h"

namespace doppio::kernels {

// An axis along which products are repeated. A stride of 0 broadcasts that side.
struct BatchAxis {
  int64_t size, left_stride, right_stride;
};

// Products of dense row-major matrices, neither of which is known beforehand.
struct MatMul {
  int64_t rows, columns, depth;
  bool transpose_left = false;   // it is stored [depth, rows]
  bool transpose_right = false;  // it is stored [columns, depth]
  std::span<const BatchAxis> batch = {};
  Epilogue epilogue = {};
};

// `out` is [batch..., rows, columns]. `right` is floats, or halves if transposed. Any size may be zero.
template <typename T>
void matmul(const MatMul& product, const float* left, const T* right, float* out, Scratch& scratch, Parallel& parallel);

}  // namespace doppio::kernels
