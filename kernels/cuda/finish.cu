// Adds the bias and the residual to the sums that cuBLAS left in y, and activates. Needs: T; kKind.
#include "activations.cuh"

extern "C" __global__ void finish(Epilogue<T, kKind> epilogue) {
  for (Index item = first_item(); item < epilogue.count; item += item_step()) epilogue.store(item, epilogue.y[item]);
}
