#include "kernels/cpu/pool.h"

#include "kernels/cpu/isa.h"
#include "kernels/cpu/window_runs.h"

namespace doppio::kernels {
namespace {

int64_t taps_with_padding(const Window& window, const Place& place) {
  int64_t taps = 1;
  for (int i = 0; const WindowAxis& axis : window.axes) {
    taps *= axis.taps_within(place[i++], -axis.pad_before, axis.input + axis.pad_after).size();
  }
  return taps;
}

}  // namespace

void pool(Pooling pooling, const Window& window, int64_t channels, const float* input, float* out, Scratch& scratch,
          Parallel& parallel) {
  const RunKernels& kernels = dispatch<RunKernels>();
  for_each_run(window, channels, scratch, parallel, [&](const Run& run) {
    if (pooling == Pooling::kMaximum) return kernels.maximum(run, input, out + run.out_offset);
    const int64_t divisor = pooling == Pooling::kAverage ? run.tap_count : taps_with_padding(window, run.place);
    kernels.average(run, input, divisor, out + run.out_offset);
  });
}

}  // namespace doppio::kernels
