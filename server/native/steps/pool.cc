#include "kernels/cpu/pool.h"

#include "executor/step.h"
#include "steps/arena_scratch.h"
#include "steps/window.h"

namespace doppio {
namespace {

using kernels::Pooling;

class PoolStep final : public Step {
 public:
  PoolStep(Pooling pooling, const WindowSpec& window) : pooling_(pooling), window_(window) {}

  void run(StepContext& context) const override {
    const Tensor& x = context.input(0);
    const auto [window, shape] = window_.over(x.shape(), x.shape().back());
    float* out = context.allocate_output<float>(0, DType::kFloat32, shape);
    if (shape.elements() == 0) return;
    ArenaScratch scratch(context.arena());
    kernels::pool(pooling_, window, shape.back(), x.data<float>(), out, scratch, context.parallel());
  }

 private:
  Pooling pooling_;
  WindowSpec window_;
};

std::unique_ptr<Step> make_pool(StepSpec& spec) {
  const Attributes& attributes = spec.attributes();
  const std::optional<WindowSpec> window = WindowSpec::of(attributes);
  if (!window || spec.input(0).dtype != DType::kFloat32) return nullptr;
  const Pooling average = attributes.flag("counts_pads") ? Pooling::kAverageWithPadding : Pooling::kAverage;
  return std::make_unique<PoolStep>(attributes.text("op") == "max" ? Pooling::kMaximum : average, *window);
}

const StepRegistration pool("Pool", make_pool);

}  // namespace
}  // namespace doppio
