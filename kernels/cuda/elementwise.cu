// A chain of elementwise functions over broadcast operands.
// Needs: T, of the result; kOperands; and `chain(item, faults)`, which reads an operand as `item.read<Type>(position)`.
#include "faults.cuh"

struct Operands {
  struct {
    const void* data;
    Layout layout;
  } each[kOperands];
};

struct Item {
  const Operands& operands;
  Index index;

  template <class Type>
  __device__ Type read(int position) const {
    return static_cast<const Type*>(operands.each[position].data)[operands.each[position].layout.offset(index)];
  }
};

extern "C" __global__ void elementwise(T* y, Index count, Operands operands, Faults faults) {
#pragma unroll 1
  for (Index item = first_item(); item < count; item += item_step()) y[item] = chain(Item{operands, item}, faults);
}
