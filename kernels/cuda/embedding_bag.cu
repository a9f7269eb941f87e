// Pools rows of a table into y [bags, width]. Without indices, the rows are taken in order.
// Needs: T, of the result; Stored and kBits, of the table; kPooling, which counts from 0 in the order below.
#include "faults.cuh"
#include "table.cuh"

enum Pooling { kSum, kMean, kMax };

extern "C" __global__ void embedding_bag(T* y, Index count, Index width, Table<Stored, kBits> table, Indices indices,
                                         const Index* starts, const T* weights, Faults faults) {
  indices.check(0, table.rows, faults);
  for (Index item = first_item(); item < count; item += item_step()) {
    const Index begin = starts[item / width], end = starts[item / width + 1];
    Wide<T> pooled = 0;
    for (Index position = begin; position < end; ++position) {
      const Index row = indices.data ? indices[position] : position;
      if (row < 0 || row >= table.rows) continue;
      Wide<T> value = table.at(row, item % width);
      if (weights) value *= widen(weights[position]);
      pooled = position == begin ? value : kPooling == kMax ? maximum(pooled, value) : pooled + value;
    }
    y[item] = narrow<T>(kPooling == kMean && end > begin ? pooled / (end - begin) : pooled);
  }
}
