// Loops over arrays that share a shape and differ in their strides.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/shape.h"
#include "kernels/cpu/partition.h"

namespace doppio {

// What moving a byte costs, in the multiply-adds that kernels::task_count weighs work by.
inline constexpr double kCostPerByte = 1;

// Visits the elements as matrices, each as large as the strides allow. Strides and offsets count elements.
class StridedLoop {
 public:
  static constexpr int kMostArrays = 4;
  using Offsets = std::array<int64_t, kMostArrays>;

  struct Axis {
    int64_t size;
    Offsets strides;
  };

  struct Block {
    Offsets offsets;
    int64_t rows, columns;  // a block that is narrower than its axis has one row
  };

  StridedLoop() { axes_[0] = axes_[1] = {1, {}}; }

  // From the outermost in. No size is 0. An axis that carries on from the one before is merged with it.
  void add_axis(int64_t size, const Offsets& strides) {
    if (size == 1) return;
    elements_ *= size;
    Axis& outer = axes_[count_ - 1];
    bool merges = true;
    for (int array = 0; array < kMostArrays; ++array) merges &= outer.strides[array] == size * strides[array];
    if (merges) {
      outer = {outer.size * size, strides};
    } else {
      axes_[count_++] = {size, strides};
    }
  }

  // If `array` is dense along one of the outer axes, makes that the axis of the rows.
  void take_rows_along_dense_axis(int array);

  const Axis& rows() const { return axes_[count_ - 2]; }
  const Axis& columns() const { return axes_[count_ - 1]; }
  int64_t elements() const { return elements_; }

  // Calls `fn(block)`, perhaps from several threads.
  template <typename Fn>
  void for_each_block(kernels::Parallel& parallel, double cost_per_element, const Fn& fn) const {
    if (rows().size * columns().size == elements_ && kernels::task_count(parallel, elements_ * cost_per_element) == 1) {
      return fn(Block{{}, rows().size, columns().size});
    }
    visit(parallel, cost_per_element, &fn,
          [](const void* fn, const Block& block) { (*static_cast<const Fn*>(fn))(block); });
  }

 private:
  void visit(kernels::Parallel& parallel, double cost_per_element, const void* fn,
             void (*call)(const void*, const Block&)) const;

  std::array<Axis, kMaxRank + 2> axes_;  // the first two have size 1, so that there are always rows and columns
  int count_ = 2;
  int64_t elements_ = 1;
};

// The strides of a dense array of `shape`, when it is broadcast to `rank` axes.
Shape broadcast_strides(const Shape& shape, int rank);

// Copies from array 1 of the loop to array 0.
void copy_strided(StridedLoop& loop, std::byte* to, const std::byte* from, int64_t element_bytes,
                  kernels::Parallel& parallel);

// Calls `fn(size_bytes)`, with a compile-time constant if that is the size of a number, so that memcpy is one move.
template <typename Fn>
void with_constant_size(int64_t size_bytes, const Fn& fn) {
  if (size_bytes == 1) return fn(std::integral_constant<int64_t, 1>());
  if (size_bytes == 2) return fn(std::integral_constant<int64_t, 2>());
  if (size_bytes == 4) return fn(std::integral_constant<int64_t, 4>());
  if (size_bytes == 8) return fn(std::integral_constant<int64_t, 8>());
  fn(size_bytes);
}

// Writes `count` copies of the `size_bytes` at `from`.
void fill_with_copies(std::byte* to, const std::byte* from, int64_t size_bytes, int64_t count);

}  // namespace doppio
