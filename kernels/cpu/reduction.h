// Kernels that combine or normalise floats along an axis. Sums are kept in double precision, so that their error does
// not grow with the length of the axis.
#pragma once

#include <cstdint>

namespace doppio::kernels {

// `count` lines of `length` elements each. Along a line the elements are `stride` apart. If that is 1 the lines follow
// one another; otherwise they lie side by side, as the columns of a matrix do.
struct Lines {
  int64_t count, length, stride;
};

struct ReductionKernels {
  // One result for each line. NaN wins the extremes, which are infinite for an empty line.
  using Reduce = void (*)(const float* x, Lines lines, float* y);
  Reduce sum, mean, max, min;

  // `y` is laid out as `x` is.
  void (*softmax)(const float* x, Lines lines, bool log, float* y);
  // `scale` and `bias` have `length` elements, or are null. Rows are not empty.
  void (*layer_norm)(const float* x, int64_t rows, int64_t length, const float* scale, const float* bias,
                     double epsilon, float* y);
};

}  // namespace doppio::kernels
