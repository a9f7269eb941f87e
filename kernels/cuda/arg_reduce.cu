// The place of each line's extreme, which NaN always is. Needs: T; kLargest; kLastOfTies.
#include "team.cuh"

extern "C" __global__ void arg_reduce(Index* y, const T* x, Lines lines) {
  for (Index line = first_item(); line < lines.count; line += item_step()) {
    Index found = 0;
    Wide<T> best = 0;
    for (Index step = 0; step < lines.length && !is_nan(best); ++step) {
      const Index place = kLastOfTies ? lines.length - 1 - step : step;
      const Wide<T> value = widen(x[lines.offset(line, place)]);
      if (step == 0 || is_nan(value) || (kLargest ? value > best : value < best)) {
        best = value;
        found = place;
      }
    }
    y[line] = found;
  }
}
