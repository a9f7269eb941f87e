// Each output gathers from the inputs that reach it; weights are [filters, taps, depth]. Needs: T; kKind.
#include "activations.cuh"
#include "window.cuh"

// The input that reaches an output's place through a tap, or -1.
__device__ Index source_of(const Axis& axis, Index place, Index tap) {
  const Index spread = place + axis.head - tap * axis.dilation;
  return spread >= 0 && spread % axis.stride == 0 && spread / axis.stride < axis.input ? spread / axis.stride : -1;
}

extern "C" __global__ void conv_transposed(Epilogue<T, kKind> epilogue, const T* x, const T* weights, Window window,
                                           Index groups, Index depth) {
  const Index filters = epilogue.channels, rows = window.axes[1].kernel, columns = window.axes[2].kernel;
  for (Index item = first_item(); item < epilogue.count; item += item_step()) {
    const Index filter = item % filters, group = filter / (filters / groups);
    const Pixel pixel = window.output_pixel(item / filters);
    Wide<T> sum = 0;
    for (Index tap = 0; tap < window.taps(); ++tap) {
      const Index d = source_of(window.axes[0], pixel.places[0], tap / columns / rows);
      const Index h = source_of(window.axes[1], pixel.places[1], tap / columns % rows);
      const Index w = source_of(window.axes[2], pixel.places[2], tap % columns);
      if (d < 0 || h < 0 || w < 0) continue;
      const Index cells = (window.input_number(pixel.image, d, h, w) * groups + group) * depth;
      const Index factors = (filter * window.taps() + tap) * depth;
      for (Index at = 0; at < depth; ++at) sum = fma(widen(x[cells + at]), widen(weights[factors + at]), sum);
    }
    epilogue.store(item, sum);
  }
}
