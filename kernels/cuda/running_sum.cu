// Needs: T.
#include "functions.cuh"
#include "team.cuh"

extern "C" __global__ void running_sum(T* y, const T* x, Lines lines) {
  for (Index line = first_item(); line < lines.count; line += item_step()) {
    auto sum = wrapping(Wide<T>());
    for (Index place = 0; place < lines.length; ++place) {
      const Index at = lines.offset(line, place);
      sum += wrapping(widen(x[at]));
      y[at] = narrow<T>(sum);
    }
  }
}
