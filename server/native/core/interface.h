#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace doppio {

// What a model is certain to need of an input. What it leaves open is settled when a plan is compiled.
struct InputRule {
  std::string name;
  std::vector<DType> dtypes;   // empty: any
  std::optional<Shape> shape;  // absent: any; -1 marks a size that varies
  bool optional = false;
};

// The inputs and outputs of a model, in the order that its Runner takes and gives them. Immutable.
// Its checks throw kInvalidInput with what was expected and what came.
class Interface {
 public:
  Interface(std::vector<InputRule> inputs, std::vector<std::string> outputs);

  const std::vector<InputRule>& inputs() const { return inputs_; }
  const std::vector<std::string>& outputs() const { return outputs_; }

  size_t input_index(std::string_view name) const;
  size_t output_index(std::string_view name) const;

  // `tensors` has an entry for each input, absent where none was sent.
  void check(std::span<const Tensor> tensors) const;

 private:
  std::vector<InputRule> inputs_;
  std::vector<std::string> outputs_;
  std::vector<std::string> input_names_;
};

}  // namespace doppio
