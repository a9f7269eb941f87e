#pragma once

#include <cstdint>

#include "kernels/cpu/activation.h"

namespace doppio::kernels {

// What becomes of a sum before it is stored: activation(sum + bias + residual).
struct Epilogue {
  const float* bias = nullptr;      // one for each column, or null
  const float* residual = nullptr;  // laid out as the output is, or null
  Activation activation = {};

  // For the part of the output that starts `offset` elements in, at `column`.
  Epilogue at(int64_t offset, int64_t column) const {
    return {bias ? bias + column : nullptr, residual ? residual + offset : nullptr, activation};
  }
};

}  // namespace doppio::kernels
