// Kernels that treat each channel, or each small group of channels, apart: pooling and depthwise convolution.
//
// They do too little for each number to afford a padded copy, so a row of outputs is cut into runs of pixels that have
// the same taps inside the input: each border pixel alone, and the whole interior.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/window.h"

namespace doppio::kernels {

struct Tap {
  int64_t offset;  // into the input, for the run's first pixel
  int64_t index;   // within the kernel
};

struct Run {
  Place place;  // of the first pixel
  int64_t out_offset;
  int64_t pixels, channels;
  int64_t input_step;  // from one pixel's tap to the next pixel's
  const Tap* taps;
  int64_t tap_count;
};

// The weights of a convolution whose groups have `width` inputs and outputs each, a power of two below `lanes`. They
// are laid out [vector of channels, tap, r < width, lane], with the weight from channel c to channel c ^ r in c's lane.
struct NarrowWeights {
  const float* data;
  int64_t taps;
  int width;
};

struct RunKernels {
  int lanes;
  void (*maximum)(const Run& run, const float* input, float* out);  // NaN wins; minus infinity if there is no tap
  void (*average)(const Run& run, const float* input, float divisor, float* out);
  void (*convolve)(const Run& run, const float* input, const NarrowWeights& weights, const Epilogue& epilogue,
                   float* out);
};

// Calls `fn(run)` for runs that cover the output, which must not be empty.
template <typename Fn>
void for_each_run(const Window& window, int64_t channels, Scratch& scratch, Parallel& parallel, const Fn& fn) {
  const WindowAxis &depth = window.axes[0], &height = window.axes[1], &width = window.axes[2];
  int64_t most_taps = 1;
  for (const WindowAxis& axis : window.axes) most_taps *= std::min(axis.kernel, axis.input);
  const int64_t room = round_up(most_taps, 8);  // threads share no cache line
  Tap* const all_taps = scratch.allocate<Tap>(room * parallel.threads());
  const Range interior = width.interior();

  const auto walk_row = [&](int64_t row, Tap* taps) {
    const int64_t y = row % height.output, z = row / height.output % depth.output;
    const int64_t image = row / height.output / depth.output;
    for (int64_t x = 0, pixels; x < width.output; x += pixels) {
      pixels = x == interior.begin ? std::max<int64_t>(interior.size(), 1) : 1;
      Tap* tap = taps;
      window.for_each_tap(image, {z, y, x}, [&](int64_t pixel, int64_t index) { *tap++ = {pixel * channels, index}; });
      const int64_t input_step = pixels > 1 ? width.stride * channels : 0;
      fn(Run{{z, y, x}, (row * width.output + x) * channels, pixels, channels, input_step, taps, tap - taps});
    }
  };

  constexpr double kCostPerTap = 4;  // in multiply-adds of a matrix product, since every tap loads
  for_each_range(parallel, window.images * depth.output * height.output,
                 kCostPerTap * width.output * channels * most_taps, [&](Range rows, int thread) {
                   for (int64_t row = rows.begin; row < rows.end; ++row) walk_row(row, all_taps + thread * room);
                 });
}

}  // namespace doppio::kernels
