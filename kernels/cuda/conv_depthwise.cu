// A convolution in which each filter reads one channel; weights are [filters, taps]. Needs: T; kKind.
#include "activations.cuh"
#include "window.cuh"

extern "C" __global__ void conv_depthwise(Epilogue<T, kKind> epilogue, const T* x, const T* weights, Window window,
                                          Index channels) {
  const Index filters = epilogue.channels;
  for (Index item = first_item(); item < epilogue.count; item += item_step()) {
    const Index filter = item % filters, channel = filter / (filters / channels);
    Wide<T> sum = 0;
    window.for_each_tap(window.output_pixel(item / filters), [&](Index tap, Index pixel) {
      sum = fma(widen(x[pixel * channels + channel]), widen(weights[filter * window.taps() + tap]), sum);
    });
    epilogue.store(item, sum);
  }
}
