// The steps whose result shares the memory of their operand.
#include "executor/step.h"

namespace doppio {
namespace {

class CopyStep : public Step {
 public:
  void run(StepContext& context) const override { context.set_output(0, context.input(0)); }
};

class ReshapeStep : public Step {
 public:
  void run(StepContext& context) const override {
    const Tensor& sizes = context.input(1);
    const Shape shape(std::span(sizes.data<int64_t>(), sizes.elements()));
    context.set_output(0, context.input(0).reshaped(shape));
  }
};

template <typename View>
std::unique_ptr<Step> make_view(StepSpec&) {
  return std::make_unique<View>();
}

const StepRegistration copy("Copy", make_view<CopyStep>);
const StepRegistration reshape("Reshape", make_view<ReshapeStep>);

}  // namespace
}  // namespace doppio
