// A matrix product gives what each input pixel sends through each tap, and that is added to the output where it lands.
#include <algorithm>
#include <vector>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/gemm.h"

namespace doppio::kernels {
namespace {

constexpr int64_t kPixelsAtOnce = 16 * kTileRows;

// The columns of a group are [taps, outputs].
PackedMatrix pack_by_tap(const Filters& filters) {
  const auto [weights, groups, outputs, taps, inputs] = filters;
  std::vector<float> by_tap(groups * outputs * taps * inputs);
  for (int64_t row = 0; row * inputs < std::ssize(by_tap); ++row) {
    const int64_t tap = row % taps, output = row / taps % outputs, group = row / taps / outputs;
    std::copy_n(weights + row * inputs, inputs, &by_tap[((group * taps + tap) * outputs + output) * inputs]);
  }
  return PackedMatrix(by_tap.data(), groups, taps * outputs, inputs);
}

class TransposedConvolution final : public Convolution {
 public:
  explicit TransposedConvolution(const Filters& filters) : weights_(pack_by_tap(filters)), outputs_(filters.outputs) {}

  void run(const Window& window, const float* input, const Epilogue& epilogue, float* out, Scratch& scratch,
           Parallel& parallel) const override {
    const Panels& panels = weights_.panels();
    const int64_t in_channels = panels.groups * panels.depth, channels = panels.groups * outputs_;
    for (float *to = out, *end = out + window.images * window.input_pixels() * channels; to < end;) {
      to = epilogue.bias ? std::copy_n(epilogue.bias, channels, to) : std::fill_n(to, channels, 0.f);
    }
    if (in_channels == 0) return;

    const int64_t pixels = window.images * window.output_pixels(), stride = panels.groups * panels.columns;
    float* const sent = scratch.allocate<float>(std::min(pixels, kPixelsAtOnce) * stride);
    for (int64_t first = 0; first < pixels; first += kPixelsAtOnce) {
      const Rows rows{input + first * in_channels, std::min(kPixelsAtOnce, pixels - first), in_channels};
      gemm(rows, panels, {}, sent, stride, parallel);
      for (int64_t i = 0; i < rows.count; ++i) scatter(window, first + i, sent + i * stride, out);
    }
  }

 private:
  void scatter(const Window& window, int64_t pixel, const float* sent, float* out) const {
    const auto& [depth, height, width] = window.axes;
    const Panels& panels = weights_.panels();
    const int64_t x = pixel % width.output, y = pixel / width.output % height.output;
    const int64_t z = pixel / width.output / height.output % depth.output, image = pixel / window.output_pixels();
    window.for_each_tap(image, {z, y, x}, [&](int64_t target, int64_t tap) {
      float* to = out + target * panels.groups * outputs_;
      const float* from = sent + tap * outputs_;
      for (int64_t group = 0; group < panels.groups; ++group, to += outputs_, from += panels.columns) {
        for (int64_t c = 0; c < outputs_; ++c) to[c] += from[c];
      }
    });
  }

  PackedMatrix weights_;
  int64_t outputs_;
};

}  // namespace

std::unique_ptr<Convolution> make_transposed_convolution(const Filters& filters) {
  return std::make_unique<TransposedConvolution>(filters);
}

}  // namespace doppio::kernels
