// A quantised table as y [rows, width]. Needs: kBits.
#include "table.cuh"

extern "C" __global__ void dequantize_rows(float* y, Index count, Index width, Table<unsigned char, kBits> table) {
  for (Index item = first_item(); item < count; item += item_step()) y[item] = table.at(item / width, item % width);
}
