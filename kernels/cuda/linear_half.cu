// x [rows, depth] times fp16 weights [channels, depth], in float. For few rows, where reading the weights is the cost.
// Needs: T, which is float; kKind.
#include "activations.cuh"
#include "team.cuh"

extern "C" __global__ void linear_half(Epilogue<T, kKind> epilogue, const float* x, const Half* weights, Index depth,
                                       Team team) {
  const Index rows = epilogue.count / epilogue.channels;
  for (Index line = team.first_line(); line < epilogue.count; line += team.line_step()) {
    const Index channel = line / rows, row = line % rows;  // so that neighbours find their weights in the cache
    float sum = 0;
    for (Index at = team.member(); at < depth; at += team.size()) {
      sum = fma(x[row * depth + at], widen(weights[channel * depth + at]), sum);
    }
    sum = team.sum(sum);
    if (team.member() == 0) epilogue.store(row * epilogue.channels + channel, sum);
  }
}
