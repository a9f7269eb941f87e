#include "kernels/cpu/activation.h"

#include "kernels/cpu/isa.h"
#include "kernels/cpu/vector_math.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

void activate(const Activation& activation, const float* x, float* y, int64_t count) {
  with_activation(activation, [=](auto function) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) store(y + i, function(load(x + i)));
    if (const int rest = count - i) store(y + i, function(load(x + i, rest)), rest);
  });
}

constexpr ActivationKernels kActivationKernels{.activate = activate};

}  // namespace
}  // namespace doppio::kernels::DOPPIO_ISA

DOPPIO_EXPORT_KERNELS(ActivationKernels, kActivationKernels)
