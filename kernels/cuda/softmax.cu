// Needs: T; kLog, for the logarithm.
#include "team.cuh"

extern "C" __global__ void softmax(T* y, const T* x, Lines lines, Team team) {
  using Real = Wide<T>;
  for (Index line = team.first_line(); line < lines.count; line += team.line_step()) {
    const Index begin = lines.offset(line, team.member()), end = lines.offset(line, lines.length);
    const Index step = team.size() * lines.inner;

    Real peak = lowest<Real>();
    for (Index at = begin; at < end; at += step) peak = maximum(peak, widen(x[at]));
    peak = team.reduce(peak, [](Real a, Real b) { return maximum(a, b); });

    // Summing the peaks' ones apart keeps the digits in the logarithm of a probability near 1.
    double ones = 0, others = 0;
    for (Index at = begin; at < end; at += step) {
      const Real shifted = widen(x[at]) - peak;
      (kLog && shifted == 0 ? ones : others) += exp(shifted);
    }
    const Real scale = kLog ? log1p(team.sum(others) + (team.sum(ones) - 1)) : team.sum(others);

    for (Index at = begin; at < end; at += step) {
      const Real shifted = widen(x[at]) - peak;
      y[at] = narrow<T>(kLog ? shifted - scale : exp(shifted) / scale);
    }
  }
}
