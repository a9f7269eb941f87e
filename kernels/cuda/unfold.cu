// Lays the windows of some output pixels out as rows for cuBLAS: y [pixels, groups, taps, depth], zero for padding.
// A thread takes one channel of one pixel, so `count` is pixels * channels. Needs: T, of the elements' size.
#include "window.cuh"

extern "C" __global__ void unfold(T* y, Index count, const T* x, Window window, Index first_pixel, Index channels,
                                  Index depth) {
  for (Index item = first_item(); item < count; item += item_step()) {
    const Index channel = item % channels;
    T* column = y + item / depth * window.taps() * depth + item % depth;
    Index next = 0;
    window.for_each_tap(window.output_pixel(first_pixel + item / channels), [&](Index tap, Index pixel) {
      for (; next < tap; ++next) column[next * depth] = T();
      column[next++ * depth] = x[pixel * channels + channel];
    });
    for (; next < window.taps(); ++next) column[next * depth] = T();
  }
}
