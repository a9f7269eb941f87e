// Reduces `length` elements, laid out as `reduced`, into each element of y.
// Needs: T; Total, a type of 4 or 8 bytes to combine in; kOperation, which counts from 0 in the order below.
#include "functions.cuh"
#include "team.cuh"

enum Operation { kSum, kMean, kProduct, kMax, kMin };

__device__ Total identity() {
  if (kOperation == kMax) return lowest<Wide<T>>();
  return kOperation == kMin ? highest<Wide<T>>() : kOperation == kProduct;
}

__device__ Total combine(Total a, Total b) {
  if (kOperation == kMax) return maximum(a, b);
  if (kOperation == kMin) return minimum(a, b);
  return kOperation == kProduct ? wrapping(a) * wrapping(b) : wrapping(a) + wrapping(b);
}

extern "C" __global__ void reduce(T* y, Index count, const T* x, Layout kept, Layout reduced, Index length, Team team) {
  for (Index line = team.first_line(); line < count; line += team.line_step()) {
    const Index start = kept.offset(line);
    Total total = identity();
    for (Index place = team.member(); place < length; place += team.size()) {
      total = combine(total, widen(x[start + reduced.offset(place)]));
    }
    total = team.reduce(total, [](Total a, Total b) { return combine(a, b); });
    if (team.member() == 0) y[line] = narrow<T>(kOperation == kMean ? total / static_cast<Total>(length) : total);
  }
}
