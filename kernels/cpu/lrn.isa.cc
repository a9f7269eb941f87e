#include "kernels/cpu/lrn.h"

#include "kernels/cpu/isa.h"
#include "kernels/cpu/vector_math.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

void normalize(const Lrn& lrn, const float* x, int64_t pixels, float* y, float* scale, float* squares) {
  const int64_t channels = lrn.channels, size = lrn.before + 1 + lrn.after;
  std::memset(squares, 0, (channels + size - 1) * sizeof(float));
  for (int64_t first = 0; first < pixels * channels; first += channels) {
    for_each_vector(0, channels, [&](int64_t c, auto... lanes) {
      const Vec value = load(x + first + c, lanes...);
      store(squares + lrn.before + c, value * value, lanes...);
    });
    for_each_vector(0, channels, [&](int64_t c, auto... lanes) {
      Vec sum{};
      for (int64_t i = 0; i < size; ++i) sum += load(squares + c + i, lanes...);
      const Vec base = fma(sum, splat(lrn.factor), splat(lrn.bias));
      store(scale + first + c, base, lanes...);
      store(y + first + c, load(x + first + c, lanes...) * exp(log(base) * -lrn.beta), lanes...);
    });
  }
}

constexpr LrnKernels kLrnKernels{.normalize = normalize};

}  // namespace
}  // namespace doppio::kernels::DOPPIO_ISA

DOPPIO_EXPORT_KERNELS(LrnKernels, kLrnKernels)
