#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "codec/request.h"

namespace doppio {

inline constexpr size_t kMaxMessageBytes = INT32_MAX;  // protobuf's limit

// The serialised ModelInferResponse to `request`, from the model at `route`. `outputs` are all of the interface's.
// Elements always travel raw, the only form that Triton's clients read.
std::string encode_response(const Route& route, const Interface& interface, const InferRequest& request,
                            std::span<const Tensor> outputs);

}  // namespace doppio
