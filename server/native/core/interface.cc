#include "core/interface.h"

#include <algorithm>

namespace doppio {
namespace {

// gRPC replaces a status whose text is too long, so what a client sent is echoed only in part.
constexpr size_t kEchoedBytes = 200;
constexpr size_t kListedNames = 16;

template <typename Items>
std::string join(const Items& items, std::string_view separator) {
  std::ostringstream text;
  for (size_t index = 0; index < std::min(items.size(), kListedNames); ++index) {
    text << (index ? separator : "") << items[index];
  }
  if (items.size() > kListedNames) text << " and " << items.size() - kListedNames << " more";
  return text.str();
}

size_t index_of(const std::vector<std::string>& names, std::string_view name, std::string_view role) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    fail(Code::kInvalidInput, "unknown ", role, " '", name.substr(0, kEchoedBytes),
         "'; the model has: ", names.empty() ? "none" : join(names, ", "));
  }
  return found - names.begin();
}

}  // namespace

Interface::Interface(std::vector<InputRule> inputs, std::vector<std::string> outputs)
    : inputs_(std::move(inputs)), outputs_(std::move(outputs)) {
  for (const InputRule& input : inputs_) input_names_.push_back(input.name);
}

size_t Interface::input_index(std::string_view name) const { return index_of(input_names_, name, "input"); }

size_t Interface::output_index(std::string_view name) const { return index_of(outputs_, name, "output"); }

void Interface::check(std::span<const Tensor> tensors) const {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const InputRule& rule = inputs_[index];
    const Tensor& tensor = tensors[index];
    if (!tensor.present()) {
      require(rule.optional, "input '", rule.name, "' is missing");
      continue;
    }
    if (!rule.dtypes.empty() && std::ranges::find(rule.dtypes, tensor.dtype()) == rule.dtypes.end()) {
      fail(Code::kInvalidInput, "input '", rule.name, "': expected ", join(rule.dtypes, " or "), ", got ",
           tensor.dtype());
    }
    if (rule.shape) {
      require(tensor.shape().fits(*rule.shape), "input '", rule.name, "': expected shape ", *rule.shape, ", got ",
              tensor.shape());
    }
  }
}

}  // namespace doppio
