// A vector spans several groups, which must have as many inputs as outputs. Where there are more outputs, as under a
// channel multiplier, each group's inputs are repeated to match.
#include <algorithm>
#include <bit>

#include "kernels/cpu/buffer.h"
#include "kernels/cpu/conv.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/window_runs.h"

namespace doppio::kernels {
namespace {

class NarrowConvolution final : public Convolution {
 public:
  explicit NarrowConvolution(const Filters& filters)
      : channels_(filters.groups * filters.outputs),
        repeats_(filters.outputs / filters.inputs),
        memory_(round_up(channels_, kernels_.lanes) * filters.taps * filters.inputs * sizeof(float)),
        weights_{memory_.data<float>(), filters.taps, static_cast<int>(filters.inputs)} {
    const int64_t width = filters.inputs;
    float* to = memory_.data<float>();
    for (int64_t first = 0; first < channels_; first += kernels_.lanes) {
      for (int64_t tap = 0; tap < filters.taps; ++tap) {
        for (int64_t r = 0; r < width; ++r) {
          for (int64_t c = first; c < first + kernels_.lanes; ++c) {
            *to++ = c < channels_ ? filters.weights[((c ^ r) * filters.taps + tap) * width + (c & (width - 1))] : 0;
          }
        }
      }
    }
  }

  void run(const Window& window, const float* input, const Epilogue& epilogue, float* out, Scratch& scratch,
           Parallel& parallel) const override {
    if (repeats_ > 1) input = repeated(input, window.images * window.input_pixels() * channels_, scratch);
    for_each_run(window, channels_, scratch, parallel, [&](const Run& run) {
      kernels_.convolve(run, input, weights_, epilogue.at(run.out_offset, 0), out + run.out_offset);
    });
  }

 private:
  const float* repeated(const float* input, int64_t size, Scratch& scratch) const {
    float* const copy = scratch.allocate<float>(size);
    const int64_t width = weights_.width, group_size = width * repeats_;
    for (float* group = copy; group < copy + size; group += group_size, input += width) {
      for (int64_t c = 0; c < group_size; ++c) group[c] = input[c & (width - 1)];
    }
    return copy;
  }

  const RunKernels& kernels_ = dispatch<RunKernels>();
  int64_t channels_, repeats_;
  Buffer memory_;
  NarrowWeights weights_;
};

}  // namespace

bool has_narrow_groups(const Filters& filters) {
  return filters.groups > 1 && std::has_single_bit<uint64_t>(filters.inputs) && filters.outputs > 0 &&
         filters.outputs % filters.inputs == 0 && filters.outputs < dispatch<RunKernels>().lanes;
}

std::unique_ptr<Convolution> make_narrow_convolution(const Filters& filters) {
  return std::make_unique<NarrowConvolution>(filters);
}

}  // namespace doppio::kernels
