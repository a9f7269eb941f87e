// An input's elements, from either form that they travel in. Bad ones throw kInvalidInput.
#pragma once

#include <string_view>

#include "codec/datatype.h"
#include "core/tensor.h"

namespace doppio {

// What a request says of an input, apart from its elements.
struct InputHeader {
  std::string_view name;
  const Datatype* datatype;
  Shape shape;
};

// From an entry of `raw_input_contents`, which is borrowed if it is aligned and copied if not.
Tensor from_raw(const InputHeader& header, std::string_view raw, Arena& arena);

// From the `contents` of `input`, a serialised InferInputTensor.
Tensor from_contents(const InputHeader& header, std::string_view input, Arena& arena);

}  // namespace doppio
