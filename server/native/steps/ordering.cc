// ArgReduce, TopK and SearchSorted.
#include <algorithm>
#include <bit>

#include "steps/arena_scratch.h"
#include "steps/function_step.h"
#include "steps/lines.h"
#include "steps/numbers.h"

namespace doppio {
namespace {

constexpr double kScanCost = 16, kSortCost = 128;

// The first of `length` elements, `step` apart, that none beats; or the first NaN.
template <typename T, bool kLargest>
int64_t find_extreme(const T* x, int64_t length, int64_t step) {
  T best = x[0];
  int64_t found = 0;
  for (int64_t i = 0; i < length; ++i) {
    const T value = x[i * step];
    if (kLargest ? value <= best : value >= best) [[likely]]
      continue;
    if (value != value) return i;
    best = value, found = i;
  }
  return found;
}

template <typename T>
void arg_reduce(StepContext& context, int axis, bool largest, bool last_of_ties) {
  const Tensor& x = context.input(0);
  require(x.shape()[axis] != 0, "axis ", axis, " is empty, so it has no ", largest ? "max" : "min");
  Shape shape = x.shape();
  shape[axis] = 1;
  int64_t* y = context.allocate_output<int64_t>(0, DType::kInt64, shape);
  const AroundAxis around = AroundAxis::of(x.shape(), axis);
  const auto find = largest ? find_extreme<T, true> : find_extreme<T, false>;
  around.for_each_line(context.parallel(), kScanCost, [&](int64_t line, int) {
    const T* first = x.data<T>() + around.start_of(line, around.length);
    const int64_t last = around.length - 1;
    y[line] = last_of_ties ? last - find(first + last * around.inner, around.length, -around.inner)
                           : find(first, around.length, around.inner);
  });
}

std::unique_ptr<Step> make_arg_reduce(StepSpec& spec) {
  const Attributes& attributes = spec.attributes();
  return numeric_step(spec, {0}, [&]<typename T>(T) {
    return step_calling(arg_reduce<T>, axis_of(spec), attributes.text("op") == "max", attributes.flag("last_of_ties"));
  });
}

// Unsigned keys that order as the numbers do, so that one sort serves every type. NaN is the largest, and -0 is 0.
constexpr uint64_t kSignBit = uint64_t{1} << 63;
uint64_t key_of(uint64_t x) { return x; }
uint64_t key_of(int64_t x) { return x ^ kSignBit; }
uint64_t key_of(double x) {
  const uint64_t bits = std::bit_cast<uint64_t>(x + 0.0);
  return x != x ? UINT64_MAX : bits & kSignBit ? ~bits : bits | kSignBit;
}

struct Candidate {
  uint64_t key;
  int64_t position;

  bool operator<(const Candidate& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

// Puts the `count` lowest first, in order.
void sort_lowest(Candidate* candidates, int64_t length, int64_t count) {
  if (count < length / 4) return std::partial_sort(candidates, candidates + count, candidates + length);
  std::sort(candidates, candidates + length);
}

template <typename T>
void top_k(StepContext& context, int axis, bool largest) {
  const Tensor& x = context.input(0);
  require(context.input(1).elements() == 1, "k: expected one number, got shape ", context.input(1).shape());
  const int64_t count = *context.input(1).data<int64_t>();
  require(count >= 0 && count <= x.shape()[axis], "cannot take ", count, " from axis ", axis, " of shape ", x.shape());
  Shape shape = x.shape();
  shape[axis] = count;
  T* values = context.allocate_output<T>(0, x.dtype(), shape);
  int64_t* positions = context.allocate_output<int64_t>(1, DType::kInt64, shape);
  if (shape.elements() == 0) return;

  const AroundAxis around = AroundAxis::of(x.shape(), axis);
  kernels::Parallel& parallel = around.line_count() > 1 ? context.parallel() : kernels::serial();
  ArenaScratch scratch(context.arena());
  Candidate* room = scratch.allocate<Candidate>(checked_mul(around.length, parallel.threads()));
  const uint64_t flip = largest ? UINT64_MAX : 0;
  around.for_each_line(parallel, kSortCost, [&](int64_t line, int thread) {
    const int64_t length = around.length, step = around.inner, out = around.start_of(line, count);
    const T* in = x.data<T>() + around.start_of(line, length);
    Candidate* candidates = room + thread * length;
    for (int64_t i = 0; i < length; ++i) candidates[i] = {key_of(in[i * step]) ^ flip, i};
    sort_lowest(candidates, length, count);
    for (int64_t i = 0; i < count; ++i) {
      values[out + i * step] = in[candidates[i].position * step];
      positions[out + i * step] = candidates[i].position;
    }
  });
}

std::unique_ptr<Step> make_top_k(StepSpec& spec) {
  return converting(spec, {1}, DType::kInt64, numeric_step(spec, {0}, [&]<typename T>(T) {
                      return step_calling(top_k<T>, axis_of(spec), spec.attributes().flag("largest"));
                    }));
}

template <typename T>
void search_sorted(StepContext& context, bool inclusive) {
  const Tensor& x = context.input(1);
  const T *first = context.input(0).data<T>(), *last = first + context.input(0).elements();
  int64_t* y = context.allocate_output<int64_t>(0, DType::kInt64, x.shape());
  kernels::for_each_range(context.parallel(), x.elements(), kSortCost, [&](kernels::Range range, int) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const T value = x.data<T>()[i];
      y[i] = std::partition_point(first, last, [=](T bound) { return inclusive ? bound <= value : bound < value; }) -
             first;
    }
  });
}

std::unique_ptr<Step> make_search_sorted(StepSpec& spec) {
  return numeric_step(
      spec, {0, 1}, [&]<typename T>(T) { return step_calling(search_sorted<T>, spec.attributes().flag("inclusive")); });
}

const StepRegistration registrations[] = {
    {"ArgReduce", make_arg_reduce}, {"TopK", make_top_k}, {"SearchSorted", make_search_sorted}};

}  // namespace
}  // namespace doppio
