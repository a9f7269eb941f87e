#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "codec/elements.h"
#include "core/interface.h"

namespace doppio {

struct Route {
  std::string_view model_name;
  std::string_view model_version;
};

// Which model a serialised ModelInferRequest is for. Looks at no tensor.
Route peek_route(std::string_view message);

// A serialised ModelInferRequest, read in two steps. The constructor checks names, datatypes and shapes, and is cheap
// enough for a transport's thread; `inputs` does the work that grows with the elements, in a worker's arena.
//
// Both throw kInvalidInput, or kUnsupported for a parameter that asks for a feature doppio lacks. The message and the
// interface must outlive the request and its tensors.
class InferRequest {
 public:
  InferRequest(std::string_view message, const Interface& interface);

  std::string_view id() const { return id_; }
  // Indices into the interface's outputs, in the order of the response.
  std::span<const size_t> outputs() const { return outputs_; }
  // In the interface's order, as Session::run takes them.
  std::vector<Tensor> inputs(Arena& arena) const;

 private:
  struct Input {
    size_t index;  // in the interface
    InputHeader header;
    std::string_view message;
    bool has_contents;
    std::optional<std::string_view> raw;
  };

  void add_input(std::string_view message);
  void add_output(std::string_view message);
  void attach_raw_contents(std::string_view message);
  void check_against_interface() const;

  const Interface& interface_;
  std::string_view id_;
  std::vector<Input> inputs_;  // in the order they were sent
  std::vector<size_t> outputs_;
};

}  // namespace doppio
