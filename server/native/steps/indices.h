// Indices and lengths, which are int32 or int64, as checked copies. A caller's array may change while a step runs, so a
// step never goes back to the original.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/scratch.h"

namespace doppio {

// Each in [0, size). If `wraps`, those in [-size, 0) count from the end.
const int64_t* checked_indices(const Tensor& indices, int64_t size, bool wraps, kernels::Scratch& scratch);

// 0, then the running sums of the lengths, none of which is negative.
const int64_t* checked_offsets(const Tensor& lengths, kernels::Scratch& scratch);

// Row i of `to` becomes row indices[i] of `from`.
void gather_rows(const std::byte* from, int64_t row_bytes, const int64_t* indices, int64_t count, std::byte* to);

}  // namespace doppio
