// A window over channels-last images with three spatial axes; those that an image lacks have size 1.
#pragma once

#include "common.cuh"

struct Axis {
  Index input, output, kernel, stride, dilation, head, tail;

  // Where in the input a tap of an output's window falls.
  __device__ Index cell(Index place, Index tap) const { return place * stride - head + tap * dilation; }

  // How many taps of an output's window fall before `cell_index`.
  __device__ Index taps_before(Index place, Index cell_index) const {
    const Index distance = maximum(cell_index - cell(place, 0), 0ll);
    return minimum(dilation == 1 ? distance : (distance + dilation - 1) / dilation, kernel);
  }
};

struct Pixel {
  Index image, places[3];
};

struct Window {
  Axis axes[3];

  __device__ Index taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }

  __device__ Pixel output_pixel(Index number) const {
    Pixel pixel;
    for (int axis = 2; axis >= 0; --axis) {
      pixel.places[axis] = number % axes[axis].output;
      number /= axes[axis].output;
    }
    pixel.image = number;
    return pixel;
  }

  __device__ Index input_number(Index image, Index d, Index h, Index w) const {
    return ((image * axes[0].input + d) * axes[1].input + h) * axes[2].input + w;
  }

  __device__ Index tap_number(Index d, Index h, Index w) const { return (d * axes[1].kernel + h) * axes[2].kernel + w; }

  // Calls `visit(tap, input pixel)`, by their numbers, for each tap that does not fall on padding.
  template <class Visit>
  __device__ void for_each_tap(const Pixel& pixel, Visit visit) const {
    Index begin[3], end[3];
    for (int axis = 0; axis < 3; ++axis) {
      begin[axis] = axes[axis].taps_before(pixel.places[axis], 0);
      end[axis] = axes[axis].taps_before(pixel.places[axis], axes[axis].input);
    }
    for (Index d = begin[0]; d < end[0]; ++d) {
      for (Index h = begin[1]; h < end[1]; ++h) {
        for (Index w = begin[2]; w < end[2]; ++w) {
          visit(tap_number(d, h, w), input_number(pixel.image, axes[0].cell(pixel.places[0], d),
                                                  axes[1].cell(pixel.places[1], h), axes[2].cell(pixel.places[2], w)));
        }
      }
    }
  }
};
