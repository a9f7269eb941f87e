#pragma once

#include <cstdint>

namespace doppio::kernels {

// An IEEE binary16 number. It is for storage only: vector.h widens it on load and narrows it on store.
struct Half {
  uint16_t bits;
};

}  // namespace doppio::kernels
