// Conv and ConvTranspose.
#include "executor/step.h"
#include "kernels/cpu/conv.h"
#include "kernels/cpu/isa.h"
#include "steps/arena_scratch.h"
#include "steps/epilogue.h"
#include "steps/window.h"

namespace doppio {
namespace {

using kernels::Convolution;
using kernels::Filters;

enum class Algorithm { kDirect, kNarrow, kWinogradBy2, kWinogradBy4, kTransposed };

Filters filters_of(const Shape& shape, int64_t groups, const float* weights = nullptr) {
  return {weights, groups, shape[0] / groups, shape.product(1, shape.rank() - 1), shape.back()};
}

Algorithm plain_algorithm(const Filters& filters) {
  return has_narrow_groups(filters) ? Algorithm::kNarrow : Algorithm::kDirect;
}

// Winograd's transform of the weights pays only when it is done once.
Algorithm algorithm_for_constant(const Filters& filters, const WindowSpec& window, const Shape& result) {
  if (filters.groups > 1 || !window.is_plain_3x3()) return plain_algorithm(filters);
  const int tile = winograd_tile_for(filters, result[1] < 0 || result[2] < 0 ? -1 : result.product(1, 3));
  return tile == 4 ? Algorithm::kWinogradBy4 : tile == 2 ? Algorithm::kWinogradBy2 : Algorithm::kDirect;
}

std::unique_ptr<Convolution> prepare(Algorithm algorithm, const Filters& filters) {
  switch (algorithm) {
    case Algorithm::kNarrow:
      return make_narrow_convolution(filters);
    case Algorithm::kWinogradBy2:
      return make_winograd_convolution(filters, 2);
    case Algorithm::kWinogradBy4:
      return make_winograd_convolution(filters, 4);
    case Algorithm::kTransposed:
      return make_transposed_convolution(filters);
    default:
      return make_direct_convolution(filters);
  }
}

class ConvolutionStep final : public Step {
 public:
  ConvolutionStep(StepSpec& spec, const WindowSpec& window, bool transposed)
      : window_(window),
        transposed_(transposed),
        groups_(spec.attributes().integer("groups")),
        activation_(transposed ? kernels::Activation{} : spec.attributes().activation()),
        weights_shape_(spec.input(1).shape) {
    if (!spec.input(1).constant) return;
    const Algorithm algorithm =
        transposed ? Algorithm::kTransposed
                   : algorithm_for_constant(filters_of(weights_shape_, groups_), window, spec.output(0).shape);
    const std::string layout = "convolution " + std::to_string(static_cast<int>(algorithm)) + " in " +
                               std::to_string(groups_) + " groups " + std::string(name_of(kernels::active_isa()));
    prepared_ = spec.packed<Convolution>(1, layout, [&](const Tensor& weights) -> std::shared_ptr<Convolution> {
      return prepare(algorithm, filters_of(weights.shape(), groups_, weights.data<float>()));
    });
  }

  void run(StepContext& context) const override {
    const Tensor& x = context.input(0);
    const Shape& weights = prepared_ ? weights_shape_ : context.input(1).shape();
    if (!prepared_) check_weights(weights);
    const int64_t channels = checked_mul(weights.back(), groups_);
    require(x.shape().back() == channels, "input channels: expected ", channels, ", got ", x.shape().back());

    const auto [window, shape] =
        transposed_ ? window_.under(x.shape(), weights[0]) : window_.over(x.shape(), weights[0]);
    const kernels::Epilogue epilogue = epilogue_of(context, shape, activation_);
    float* out = context.allocate_output<float>(0, DType::kFloat32, shape);
    if (shape.elements() == 0) return;

    std::unique_ptr<Convolution> for_this_run;
    if (!prepared_) {
      const Filters filters = filters_of(weights, groups_, context.input(1).data<float>());
      for_this_run = prepare(transposed_ ? Algorithm::kTransposed : plain_algorithm(filters), filters);
    }
    ArenaScratch scratch(context.arena());
    (prepared_ ? *prepared_ : *for_this_run).run(window, x.data<float>(), epilogue, out, scratch, context.parallel());
  }

 private:
  void check_weights(const Shape& weights) const {
    const Shape kernel(std::span(weights.begin() + 1, weights.end() - 1));
    require(kernel == window_.kernel(), "kernel of the weights: expected shape ", window_.kernel(), ", got ", kernel);
    require(weights[0] % groups_ == 0, weights[0], " filters do not make ", groups_, " groups");
  }

  WindowSpec window_;
  bool transposed_;
  int64_t groups_;
  kernels::Activation activation_;
  Shape weights_shape_;
  std::shared_ptr<const Convolution> prepared_;  // null if the weights come as an operand
};

template <bool kTransposed>
std::unique_ptr<Step> make_convolution(StepSpec& spec) {
  const std::optional<WindowSpec> window = WindowSpec::of(spec.attributes());
  if (!window || spec.input(0).dtype != DType::kFloat32) return nullptr;
  return std::make_unique<ConvolutionStep>(spec, *window, kTransposed);
}

const StepRegistration conv("Conv", make_convolution<false>);
const StepRegistration conv_transpose("ConvTranspose", make_convolution<true>);

}  // namespace
}  // namespace doppio
