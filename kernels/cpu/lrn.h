#pragma once

#include <cstdint>

namespace doppio::kernels {

// Local response normalisation: scale = bias + factor * the sum of squares from `before` channels below to `after`
// above, and y = x * scale^-beta. Neither `bias` nor `factor` is negative, and `beta` is not 0.
struct Lrn {
  int64_t channels, before, after;
  float bias, factor, beta;
};

struct LrnKernels {
  // `squares` is room for before + channels + after numbers.
  void (*normalize)(const Lrn& lrn, const float* x, int64_t pixels, float* y, float* scale, float* squares);
};

}  // namespace doppio::kernels
