// Transposes, slices, broadcasts and joins. Needs: T, of the elements' size.
#include "common.cuh"

extern "C" __global__ void strided_copy(T* y, Layout to, const T* x, Layout from, Index count) {
  for (Index item = first_item(); item < count; item += item_step()) y[to.offset(item)] = x[from.offset(item)];
}
