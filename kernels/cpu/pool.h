#pragma once

#include <cstdint>

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/window.h"

namespace doppio::kernels {

enum class Pooling {
  kMaximum,            // NaN wins, and padding never does
  kAverage,            // of the taps inside the input
  kAverageWithPadding  // of the taps inside the input or its padding
};

// The output must not be empty.
void pool(Pooling pooling, const Window& window, int64_t channels, const float* input, float* out, Scratch& scratch,
          Parallel& parallel);

}  // namespace doppio::kernels
