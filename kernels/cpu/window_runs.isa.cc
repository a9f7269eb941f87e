#include "kernels/cpu/window_runs.h"

#include "kernels/cpu/finishing.h"
#include "kernels/cpu/isa.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

// Stores `finish(r)` for each channel of each pixel, where r is `combine` over the taps, starting from `identity`.
template <typename Combine, typename Finish>
DOPPIO_INLINE void pool(const Run& run, const float* input, float* out, float identity, Combine combine,
                        Finish finish) {
  // Global pooling sums a great many taps. Blocks of them keep the rounding error down and the input in cache.
  constexpr int64_t kBlockTaps = 64;
  const int64_t channels = run.channels;
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel, input += run.input_step, out += channels) {
    int64_t begin = 0;
    do {
      const int64_t end = std::min(begin + kBlockTaps, run.tap_count);
      const auto reduce = [&]<int kVectors>(int64_t channel, auto... lanes) {
        Vec results[kVectors];
        unroll<1, kVectors>([&](int, int v) { results[v] = splat(identity); });
        for (int64_t tap = begin; tap < end; ++tap) {
          const float* from = input + run.taps[tap].offset + channel;
          unroll<1, kVectors>([&](int, int v) { results[v] = combine(results[v], load(from + v * kLanes, lanes...)); });
        }
        unroll<1, kVectors>([&](int, int v) {
          float* to = out + channel + v * kLanes;
          if (begin > 0) results[v] = combine(results[v], load(to, lanes...));
          store(to, end == run.tap_count ? finish(results[v]) : results[v], lanes...);
        });
      };
      int64_t channel = 0;
      for (; channel + 4 * kLanes <= channels; channel += 4 * kLanes) reduce.template operator()<4>(channel);
      for_each_vector(channel, channels,
                      [&](int64_t at, auto... lanes) { reduce.template operator()<1>(at, lanes...); });
      begin = end;
    } while (begin < run.tap_count);
  }
}

void maximum(const Run& run, const float* input, float* out) {
  // A lane of all ones is a NaN, which `max` then keeps.
  const auto larger = [](Vec best, Vec x) { return Vec(IntVec(max(best, x)) | (x != x)); };
  pool(run, input, out, -__builtin_inff(), larger, [](Vec best) { return best; });
}

void average(const Run& run, const float* input, float divisor, float* out) {
  pool(run, input, out, 0, [](Vec sum, Vec x) { return sum + x; }, [=](Vec sum) { return sum / divisor; });
}

// Moves sums[r] from each lane c to lane c ^ r and adds them all.
template <int kWidth>
DOPPIO_INLINE Vec mix_lanes(const Vec* sums) {
  if constexpr (kWidth == 1) {
    return sums[0];
  } else {
    return mix_lanes<kWidth / 2>(sums) + swap_lanes<kWidth / 2>(mix_lanes<kWidth / 2>(sums + kWidth / 2));
  }
}

// Products are summed in the lane of their input channel, so the loop over taps moves nothing between lanes.
template <int kWidth, int kPixels>
void convolve_pixels(const Run& run, int64_t pixel, const float* input, const NarrowWeights& weights,
                     const Epilogue& epilogue, float* out) {
  const int64_t channels = run.channels, step = run.input_step, offset = pixel * channels;
  const std::span taps(run.taps, run.tap_count);
  const Finisher finisher(epilogue);
  input += pixel * step;
  for_each_vector(0, channels, [&](int64_t channel, auto... lanes) {
    const float* filters = weights.data + channel * weights.taps * kWidth;
    Vec sums[kPixels][kWidth];
    unroll<kPixels, kWidth>([&](int p, int r) { sums[p][r] = Vec{}; });
    for (const Tap& tap : taps) {
      Vec inputs[kPixels];
      unroll<1, kPixels>([&](int, int p) { inputs[p] = load(input + channel + p * step + tap.offset, lanes...); });
      const float* filter = filters + tap.index * kWidth * kLanes;
      unroll<kWidth, kPixels>(
          [&](int r, int p) { sums[p][r] = fma(inputs[p], load(filter + r * kLanes), sums[p][r]); });
    }
    unroll<1, kPixels>([&](int, int p) {
      finisher.finish(mix_lanes<kWidth>(sums[p]), out, offset + p * channels + channel, channel, lanes...);
    });
  });
  finish_activation(epilogue.activation, out + offset, kPixels * channels);
}

template <int kWidth = 1>
void convolve(const Run& run, const float* input, const NarrowWeights& weights, const Epilogue& epilogue, float* out) {
  if constexpr (2 * kWidth < kLanes) {
    if (weights.width > kWidth) return convolve<2 * kWidth>(run, input, weights, epilogue, out);
  }
  constexpr int kPixels = std::min(6, kRegisters * 3 / 4 / kWidth);
  int64_t pixel = 0;
  for (; pixel + kPixels <= run.pixels; pixel += kPixels) {
    convolve_pixels<kWidth, kPixels>(run, pixel, input, weights, epilogue, out);
  }
  for (; pixel + 2 <= run.pixels; pixel += 2) convolve_pixels<kWidth, 2>(run, pixel, input, weights, epilogue, out);
  if (pixel < run.pixels) convolve_pixels<kWidth, 1>(run, pixel, input, weights, epilogue, out);
}

constexpr RunKernels kRunKernels{.lanes = kLanes, .maximum = maximum, .average = average, .convolve = convolve<>};

}  // namespace
}  // namespace doppio::kernels::DOPPIO_ISA

DOPPIO_EXPORT_KERNELS(RunKernels, kRunKernels)
