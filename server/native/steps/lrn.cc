#include "kernels/cpu/lrn.h"

#include "executor/step.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/partition.h"
#include "steps/arena_scratch.h"

namespace doppio {
namespace {

class LrnStep final : public Step {
 public:
  explicit LrnStep(const kernels::Lrn& lrn) : lrn_(lrn) {}

  void run(StepContext& context) const override {
    const Tensor& x = context.input(0);
    float* y = context.allocate_output<float>(0, DType::kFloat32, x.shape());
    float* scale = context.allocate_output<float>(1, DType::kFloat32, x.shape());
    if (x.elements() == 0) return;

    kernels::Lrn lrn = lrn_;
    lrn.channels = x.shape().back();
    lrn.before = std::min(lrn.before, lrn.channels);
    lrn.after = std::min(lrn.after, lrn.channels);
    ArenaScratch scratch(context.arena());
    const int64_t room = kernels::round_up(lrn.before + lrn.channels + lrn.after, 16);
    float* squares = scratch.allocate<float>(room * context.parallel().threads());

    constexpr double kCostPerChannel = 32;
    const auto normalize = kernels::dispatch<kernels::LrnKernels>().normalize;
    kernels::for_each_range(context.parallel(), x.elements() / lrn.channels, kCostPerChannel * lrn.channels,
                            [&](kernels::Range pixels, int thread) {
                              const int64_t first = pixels.begin * lrn.channels;
                              normalize(lrn, x.data<float>() + first, pixels.size(), y + first, scale + first,
                                        squares + thread * room);
                            });
  }

 private:
  kernels::Lrn lrn_;
};

std::unique_ptr<Step> make_lrn(StepSpec& spec) {
  const Attributes& attributes = spec.attributes();
  const int64_t size = attributes.integer("size");
  const kernels::Lrn lrn{.channels = 0,
                         .before = (size - 1) / 2,
                         .after = size / 2,
                         .bias = static_cast<float>(attributes.number("bias")),
                         .factor = static_cast<float>(attributes.number("alpha") / size),
                         .beta = static_cast<float>(attributes.number("beta"))};
  // The kernel takes its power through a logarithm.
  if (spec.input(0).dtype != DType::kFloat32 || lrn.bias < 0 || lrn.factor < 0 || lrn.beta == 0) return nullptr;
  return std::make_unique<LrnStep>(lrn);
}

const StepRegistration lrn("LRN", make_lrn);

}  // namespace
}  // namespace doppio
