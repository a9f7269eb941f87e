#include "executor/step.h"

#include <map>

namespace doppio {
namespace {

// Filled before main, and only read after that.
std::map<std::string_view, StepFactory>& factories() {
  static std::map<std::string_view, StepFactory> by_primitive;
  return by_primitive;
}

}  // namespace

StepRegistration::StepRegistration(std::string_view primitive, StepFactory factory) {
  factories().emplace(primitive, factory);
}

std::unique_ptr<Step> make_step(std::string_view primitive, StepSpec& spec) {
  const auto found = factories().find(primitive);
  return found == factories().end() ? nullptr : found->second(spec);
}

}  // namespace doppio
