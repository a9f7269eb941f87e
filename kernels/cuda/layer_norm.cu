// Normalises each row of x [rows, length], in double, since the mean may dwarf the spread. Needs: T.
#include "team.cuh"

extern "C" __global__ void layer_norm(T* y, const T* x, const T* scale, const T* bias, Index rows, Index length,
                                      double epsilon, Team team) {
  for (Index row = team.first_line(); row < rows; row += team.line_step()) {
    const T* values = x + row * length;
    double sum = 0, squares = 0;
    for (Index at = team.member(); at < length; at += team.size()) sum += widen(values[at]);
    const double mean = team.sum(sum) / length;

    for (Index at = team.member(); at < length; at += team.size()) {
      const double centred = widen(values[at]) - mean;
      squares += centred * centred;
    }
    const double factor = 1 / sqrt(team.sum(squares) / length + epsilon);

    for (Index at = team.member(); at < length; at += team.size()) {
      double result = (widen(values[at]) - mean) * factor;
      if (scale) result *= widen(scale[at]);
      if (bias) result += widen(bias[at]);
      y[row * length + at] = narrow<T>(result);
    }
  }
}
