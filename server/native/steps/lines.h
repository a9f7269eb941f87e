#pragma once

#include <algorithm>
#include <cstdint>

#include "core/shape.h"
#include "kernels/cpu/partition.h"
#include "kernels/cpu/reduction.h"

namespace doppio {

// A dense array seen as [outer, length, inner], whose lines run along the middle axis.
struct AroundAxis {
  int64_t outer, length, inner;

  static AroundAxis of(const Shape& shape, int axis) {
    return {shape.product(0, axis), shape[axis], shape.product(axis + 1, shape.rank())};
  }

  int64_t line_count() const { return outer * inner; }
  // Where a line starts, in an array like this one whose lines are `line_length` long.
  int64_t start_of(int64_t line, int64_t line_length) const {
    return line / inner * line_length * inner + line % inner;
  }

  // Calls `fn(first_line, lines, thread)` for groups of lines that cover them all, perhaps from several threads.
  template <typename Fn>
  void for_each_group(kernels::Parallel& parallel, double cost_per_element, const Fn& fn) const {
    // Threads part lines that lie side by side only at multiples of this, to keep vectors full.
    constexpr int64_t kSideBySide = 16;
    const int64_t unit = inner == 1 ? 1 : kSideBySide, count = line_count();
    kernels::for_each_range(
        parallel, kernels::blocks_in(count, unit), cost_per_element * length * unit,
        [&](kernels::Range units, int thread) {
          for (int64_t line = units.begin * unit, end = std::min(units.end * unit, count); line < end;) {
            const int64_t together = inner == 1 ? end - line : std::min(end - line, inner - line % inner);
            fn(line, kernels::Lines{together, length, inner}, thread);
            line += together;
          }
        });
  }

  // Calls `fn(line, thread)` for each.
  template <typename Fn>
  void for_each_line(kernels::Parallel& parallel, double cost_per_element, const Fn& fn) const {
    kernels::for_each_range(parallel, line_count(), cost_per_element * length, [&](kernels::Range lines, int thread) {
      for (int64_t line = lines.begin; line < lines.end; ++line) fn(line, thread);
    });
  }
};

}  // namespace doppio
