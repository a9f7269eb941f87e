// Where each bag's indices start, and where the last ends; never past `total`, whatever the lengths are.
// Runs as one block, in which each thread takes a run of bags.
#include "faults.cuh"

constexpr int kMaxThreads = 1024;

__device__ Index capped_sum(Index sum, Index length) {
  return sum + minimum(maximum(length, 0ll), highest<Index>() - sum);
}

extern "C" __global__ void bag_starts(Index* starts, Indices lengths, Index total, Index has_indices, Faults faults) {
  __shared__ Index run_sums[kMaxThreads];
  const Index run = (lengths.count + blockDim.x - 1) / blockDim.x;
  const Index begin = threadIdx.x * run, end = minimum(begin + run, lengths.count);

  Index sum = 0;
  for (Index bag = begin; bag < end; ++bag) {
    if (lengths[bag] < 0) faults.report(kNegativeLength, lengths[bag], bag);
    sum = capped_sum(sum, lengths[bag]);
  }
  run_sums[threadIdx.x] = sum;
  __syncthreads();

  sum = 0;
  for (unsigned thread = 0; thread < threadIdx.x; ++thread) sum = capped_sum(sum, run_sums[thread]);
  for (Index bag = begin; bag < end; ++bag) {
    starts[bag] = minimum(sum, total);
    sum = capped_sum(sum, lengths[bag]);
  }
  if (threadIdx.x == blockDim.x - 1) {
    starts[lengths.count] = minimum(sum, total);
    if (sum != total) faults.report(has_indices ? kLengthsMissIndices : kLengthsMissRows, sum, total);
  }
}
