// Local response normalisation over the last axis. Needs: T.
#include "common.cuh"

extern "C" __global__ void lrn(T* y, T* scales, Index count, const T* x, Index channels, Index size, double alpha,
                               double beta, double bias) {
  using Real = Wide<T>;
  for (Index item = first_item(); item < count; item += item_step()) {
    const Index channel = item % channels, last = item + minimum(size / 2, channels - 1 - channel);
    Real squares = 0;
    for (Index at = item - minimum((size - 1) / 2, channel); at <= last; ++at) squares += widen(x[at]) * widen(x[at]);
    const Real scale = Real(bias) + Real(alpha / size) * squares;
    scales[item] = narrow<T>(scale);
    y[item] = narrow<T>(widen(x[item]) * pow(scale, Real(-beta)));
  }
}
