// Needs: T; kAverages, or else it takes the maximum; kCountsPads, if an average counts the padding.
#include "window.cuh"

__device__ Wide<T> cells_counted(const Window& window, const Pixel& pixel) {
  Wide<T> cells = 1;
  for (int index = 0; index < 3; ++index) {
    const Axis& axis = window.axes[index];
    const Index begin = kCountsPads ? -axis.head : 0, end = axis.input + (kCountsPads ? axis.tail : 0);
    cells *= axis.taps_before(pixel.places[index], end) - axis.taps_before(pixel.places[index], begin);
  }
  return cells;
}

extern "C" __global__ void pool(T* y, Index count, const T* x, Window window, Index channels) {
  for (Index item = first_item(); item < count; item += item_step()) {
    const Pixel output = window.output_pixel(item / channels);
    const Index channel = item % channels;
    Wide<T> pooled = kAverages ? 0 : lowest<Wide<T>>();
    window.for_each_tap(output, [&](Index, Index pixel) {
      const Wide<T> value = widen(x[pixel * channels + channel]);
      pooled = kAverages ? pooled + value : maximum(pooled, value);
    });
    y[item] = narrow<T>(kAverages ? pooled / cells_counted(window, output) : pooled);
  }
}
