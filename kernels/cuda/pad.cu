// Adds cells around a tensor. Needs: T, of the elements' size; kMode, which counts from 0 in the order below.
#include "common.cuh"

enum Mode { kConstant, kReflect, kEdge, kWrap };

struct Padding {
  Index rank, old_sizes[kMaxRank], new_sizes[kMaxRank], heads[kMaxRank];
};

// The cell that a place along an axis repeats, or -1 for the fill.
__device__ Index source_of(Index place, Index size) {
  if (place >= 0 && place < size) return place;
  if (kMode == kConstant) return -1;
  if (kMode == kEdge || size == 1) return place < 0 ? 0 : size - 1;
  const Index period = kMode == kWrap ? size : 2 * (size - 1);
  const Index phase = (place % period + period) % period;
  return phase < size ? phase : period - phase;
}

extern "C" __global__ void pad(T* y, Index count, const T* x, const T* fill, Padding padding) {
  for (Index item = first_item(); item < count; item += item_step()) {
    Index rest = item, offset = 0, stride = 1;
    bool inside = true;
    for (Index axis = padding.rank - 1; axis >= 0; --axis) {
      const Index source = source_of(rest % padding.new_sizes[axis] - padding.heads[axis], padding.old_sizes[axis]);
      inside = inside && source >= 0;
      offset += source * stride;
      stride *= padding.old_sizes[axis];
      rest /= padding.new_sizes[axis];
    }
    y[item] = inside ? x[offset] : fill ? *fill : T();
  }
}
