// Steps that are one function of the context and of the primitive's fields.
#pragma once

#include <initializer_list>
#include <memory>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "executor/step.h"

namespace doppio {

template <typename... Fields>
class FunctionStep final : public Step {
 public:
  using Function = void (*)(StepContext&, Fields...);

  FunctionStep(Function function, Fields... fields) : function_(function), fields_(fields...) {}

  void run(StepContext& context) const override {
    std::apply([&](const auto&... fields) { function_(context, fields...); }, fields_);
  }

 private:
  Function function_;
  std::tuple<std::decay_t<Fields>...> fields_;
};

// A step that calls `function(context, fields...)`, with copies of the fields.
template <typename... Fields>
std::unique_ptr<Step> step_calling(void (*function)(StepContext&, Fields...), std::type_identity_t<Fields>... fields) {
  return std::unique_ptr<Step>(new FunctionStep<Fields...>(function, fields...));
}

// The choice that has this name, or else a null or zero one.
template <typename T>
T named(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> choices) {
  for (const auto& [each, choice] : choices) {
    if (each == name) return choice;
  }
  return {};
}

inline int axis_of(const StepSpec& spec) { return static_cast<int>(spec.attributes().integer("axis")); }

}  // namespace doppio
