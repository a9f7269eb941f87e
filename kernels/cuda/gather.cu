// y [outer, picks, inner] from x [outer, size, inner]. An index of at least `least` counts from the end if negative.
// Needs: T, of the elements' size; kPerElement, if there is an index for each element of y rather than for each pick.
#include "faults.cuh"

extern "C" __global__ void gather(T* y, Index count, const T* x, Indices indices, Index picks, Index inner, Index least,
                                  Index size, Faults faults) {
  indices.check(least, size, faults);
  for (Index item = first_item(); item < count; item += item_step()) {
    const Index row = item / inner, index = indices[kPerElement ? item : row % picks];
    const bool valid = index >= least && index < size;
    y[item] = valid ? x[(row / picks * size + (index < 0 ? index + size : index)) * inner + item % inner] : T();
  }
}
