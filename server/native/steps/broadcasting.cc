// Binary and Where.
#include <cmath>
#include <cstring>

#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/isa.h"
#include "steps/function_step.h"
#include "steps/numbers.h"
#include "steps/strided.h"

namespace doppio {
namespace {

using kernels::BroadcastKernel;
using kernels::ElementwiseKernels;
using kernels::Plane;

constexpr int kMostOperands = StridedLoop::kMostArrays - 1;

[[noreturn]] void refuse_shapes(const StepContext& context, int operands) {
  std::ostringstream shapes;
  for (int index = 0; index < operands; ++index) shapes << (index ? " and " : "") << context.input(index).shape();
  fail(Code::kInvalidInput, "cannot broadcast shapes ", shapes.str());
}

Shape broadcast_shape(const StepContext& context, int operands) {
  int longest = 0;
  for (int index = 1; index < operands; ++index) {
    if (context.input(index).rank() > context.input(longest).rank()) longest = index;
  }
  Shape result = context.input(longest).shape();
  for (int index = 0; index < operands; ++index) {
    const Shape& shape = context.input(index).shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      int64_t& size = result[axis + result.rank() - shape.rank()];
      if (size == 1) size = shape[axis];
      if (shape[axis] != 1 && shape[axis] != size) refuse_shapes(context, operands);
    }
  }
  return result;
}

// Applies a kernel to blocks of the broadcast operands.
class BlockRunner {
 public:
  BlockRunner(const StepContext& context, int operands, BroadcastKernel kernel, const StridedLoop& loop, std::byte* y,
              int64_t result_bytes)
      : context_(context), operands_(operands), kernel_(kernel), loop_(loop), y_(y), result_bytes_(result_bytes) {}

  void operator()(const StridedLoop::Block& block) const {
    Plane planes[kMostOperands];
    for (int index = 0; index < operands_; ++index) {
      planes[index] = {context_.input(index).data() + block.offsets[index + 1] * element_bytes(index),
                       loop_.rows().strides[index + 1], loop_.columns().strides[index + 1]};
    }
    std::byte* y = y_ + block.offsets[0] * result_bytes_;
    int64_t rows = block.rows;
    if (block.columns <= kShortRow && rows >= 4 * kJoinedRows) rows -= run_joined(planes, y, rows, block.columns);
    if (rows > 0) kernel_(planes, y, rows, block.columns);
  }

 private:
  static constexpr int64_t kShortRow = 31, kJoinedRows = 16;

  int64_t element_bytes(int index) const { return size_of(context_.input(index).dtype()); }

  // Short rows, such as an image's colours, would leave vectors part empty. If every operand is dense or repeats one
  // row, several rows can be taken as one. Returns how many rows that did, counting from the last.
  int64_t run_joined(const Plane* planes, std::byte* y, int64_t rows, int64_t columns) const {
    alignas(Arena::kAlignment) std::byte repeated[kMostOperands][kShortRow * kJoinedRows * sizeof(double)];
    const int64_t left_over = rows % kJoinedRows;
    Plane joined[kMostOperands];
    for (int index = 0; index < operands_; ++index) {
      const auto [data, row_stride, column_stride] = planes[index];
      const auto* bytes = static_cast<const std::byte*>(data);
      if (row_stride == columns * column_stride) {
        joined[index] = {bytes + left_over * row_stride * element_bytes(index), row_stride * kJoinedRows,
                         column_stride};
      } else if (row_stride == 0) {
        fill_with_copies(repeated[index], bytes, columns * element_bytes(index), kJoinedRows);
        joined[index] = {repeated[index], 0, 1};
      } else {
        return 0;
      }
    }
    kernel_(joined, y + left_over * columns * result_bytes_, rows / kJoinedRows, columns * kJoinedRows);
    return rows - left_over;
  }

  const StepContext& context_;
  int operands_;
  BroadcastKernel kernel_;
  const StridedLoop& loop_;
  std::byte* y_;
  int64_t result_bytes_;
};

// Returns whether there was anything to compute.
bool broadcast(StepContext& context, int operands, BroadcastKernel kernel, DType dtype) {
  const Shape shape = broadcast_shape(context, operands);
  std::byte* y = context.allocate_output(0, dtype, shape);
  if (shape.elements() == 0) return false;

  StridedLoop::Offsets strides[kMaxRank], next{1, 1, 1, 1};
  for (int back = 1; back <= shape.rank(); ++back) {
    StridedLoop::Offsets& along = strides[shape.rank() - back] = {};
    for (int array = 0; array <= operands; ++array) {
      const Shape& own = array == 0 ? shape : context.input(array - 1).shape();
      const int64_t size = back <= own.rank() ? own[own.rank() - back] : 1;
      if (size != 1) along[array] = std::exchange(next[array], next[array] * size);
    }
  }
  StridedLoop loop;
  for (int axis = 0; axis < shape.rank(); ++axis) loop.add_axis(shape[axis], strides[axis]);
  loop.for_each_block(context.parallel(), kCostPerByte * size_of(context.input(1).dtype()) * operands,
                      BlockRunner(context, operands, kernel, loop, y, size_of(dtype)));
  return true;
}

template <typename T>
T element(const Plane& plane, int64_t row, int64_t column) {
  T value;
  const int64_t offset = row * plane.row_stride + column * plane.column_stride;
  std::memcpy(&value, static_cast<const T*>(plane.data) + offset, sizeof value);
  return value;
}

template <typename T, auto kFunction>
void combine(const Plane* operands, void* y, int64_t rows, int64_t columns) {
  const Plane a = operands[0], b = operands[1];
  auto* out = static_cast<decltype(kFunction(T(), T()))*>(y);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) *out++ = kFunction(element<T>(a, row, i), element<T>(b, row, i));
  }
}

// An integer divisor of 0 is refused afterwards. One of -1 would trap on the lowest dividend.
template <typename T>
bool would_trap(T divisor) {
  return divisor == 0 || (std::is_signed_v<T> && divisor == static_cast<T>(-1));
}

template <typename T>
T divide(T a, T b) {
  return std::is_integral_v<T> && would_trap(b) ? scalar::multiply(a, b) : a / b;
}

template <typename T>
T fmod(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return would_trap(b) ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
}

template <typename T>
T mod(T a, T b) {
  const T remainder = fmod(a, b);
  if (remainder == 0) return std::is_integral_v<T> ? 0 : static_cast<T>(std::copysign(0.0, b));
  return (remainder > 0) == (b > 0) ? remainder : remainder + b;
}

template <typename T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    const bool is_fraction = exponent != 0 && !(exponent > 0) && base != 1 && base != static_cast<T>(-1);
    T result = !is_fraction;
    for (uint64_t bits = exponent; bits != 0 && result != 0; bits >>= 1, base = scalar::multiply(base, base)) {
      if (bits & 1) result = scalar::multiply(result, base);
    }
    return result;
  } else {
    return std::pow(base, exponent);
  }
}

// A shift that is negative or too long moves every bit out.
template <typename T>
T shift_left(T a, T b) {
  return static_cast<uint64_t>(b) < 64 ? static_cast<uint64_t>(a) << b : 0;
}

template <typename T>
T shift_right(T a, T b) {
  return static_cast<uint64_t>(b) < 64 ? a >> b : a >> 63 >> 1;
}

template <typename T>
BroadcastKernel scalar_kernel(std::string_view op) {
  if (op == "mod") return combine<T, mod<T>>;
  if (op == "fmod") return combine<T, fmod<T>>;
  if constexpr (!std::is_same_v<T, float>) {
    // Signed integers share the loops of unsigned ones where the bits come out the same.
    using Bits = scalar::Wrapping<T>;
    if (op == "add") return combine<Bits, scalar::add<Bits>>;
    if (op == "subtract") return combine<Bits, scalar::subtract<Bits>>;
    if (op == "multiply") return combine<Bits, scalar::multiply<Bits>>;
    if (op == "divide") return combine<T, divide<T>>;
    if (op == "power") return combine<T, power<T>>;
    if (op == "maximum") return combine<T, scalar::maximum<T>>;
    if (op == "minimum") return combine<T, scalar::minimum<T>>;
    if (op == "equal") return combine<Bits, std::equal_to<Bits>{}>;
    if (op == "less") return combine<T, std::less<T>{}>;
    if (op == "less_equal") return combine<T, std::less_equal<T>{}>;
    if constexpr (std::is_integral_v<T>) {
      if (op == "and") return combine<Bits, std::bit_and<Bits>{}>;
      if (op == "or") return combine<Bits, std::bit_or<Bits>{}>;
      if (op == "xor") return combine<Bits, std::bit_xor<Bits>{}>;
      if (op == "shift_left") return combine<Bits, shift_left<Bits>>;
      if (op == "shift_right") return combine<T, shift_right<T>>;
    }
  }
  return nullptr;
}

template <typename Operator>
bool of_truths(uint8_t a, uint8_t b) {
  return Operator()(a != 0, b != 0);
}

// Attention masks are large enough to be worth keeping as bytes.
BroadcastKernel logical_kernel(std::string_view op) {
  if (op == "and") return combine<uint8_t, of_truths<std::bit_and<>>>;
  if (op == "or") return combine<uint8_t, of_truths<std::bit_or<>>>;
  return nullptr;
}

using VectorKernel = BroadcastKernel ElementwiseKernels::*;

VectorKernel vector_kernel(std::string_view op) {
  using K = ElementwiseKernels;
  return named<VectorKernel>(op, {{"add", &K::add},
                                  {"subtract", &K::subtract},
                                  {"multiply", &K::multiply},
                                  {"divide", &K::divide},
                                  {"power", &K::power},
                                  {"maximum", &K::maximum},
                                  {"minimum", &K::minimum},
                                  {"equal", &K::equal},
                                  {"less", &K::less},
                                  {"less_equal", &K::less_equal}});
}

void run_vectors(StepContext& context, int operands, VectorKernel kernel, DType dtype) {
  broadcast(context, operands, kernels::dispatch<ElementwiseKernels>().*kernel, dtype);
}

void run_scalars(StepContext& context, int operands, BroadcastKernel kernel, DType dtype) {
  broadcast(context, operands, kernel, dtype);
}

void run_integer_division(StepContext& context, BroadcastKernel kernel, DType dtype) {
  if (!broadcast(context, 2, kernel, dtype)) return;
  const std::span divisors(context.input(1).data<uint64_t>(), context.input(1).elements());
  require(std::ranges::find(divisors, 0u) == divisors.end(), "integer division by zero");
}

std::unique_ptr<Step> make_binary(StepSpec& spec) {
  const std::string& op = spec.attributes().text("op");
  if (spec.input(0).dtype == DType::kBool && logical_kernel(op)) {
    return step_calling(run_scalars, 2, logical_kernel(op), DType::kBool);
  }
  const bool compares = op == "equal" || op == "less" || op == "less_equal";
  const bool divides = op == "divide" || op == "mod" || op == "fmod";
  const DType dtype = compares ? DType::kBool : working_type(spec.input(0).dtype);
  return numeric_step(spec, {0, 1}, [&]<typename T>(T) -> std::unique_ptr<Step> {
    if (std::is_same_v<T, float> && vector_kernel(op)) return step_calling(run_vectors, 2, vector_kernel(op), dtype);
    const BroadcastKernel kernel = scalar_kernel<T>(op);
    if (std::is_integral_v<T> && divides) return step_calling(run_integer_division, kernel, dtype);
    return kernel ? step_calling(run_scalars, 2, kernel, dtype) : nullptr;
  });
}

template <typename Bits>
void choose(const Plane* operands, void* y, int64_t rows, int64_t columns) {
  const Plane condition = operands[0], if_true = operands[1], if_false = operands[2];
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) {
      const Bits a = element<Bits>(if_true, row, i), b = element<Bits>(if_false, row, i);
      const Bits chosen = element<uint8_t>(condition, row, i) ? a : b;
      std::memcpy(static_cast<Bits*>(y) + row * columns + i, &chosen, sizeof chosen);
    }
  }
}

std::unique_ptr<Step> make_where(StepSpec& spec) {
  const DType dtype = spec.output(0).dtype;
  switch (size_of(dtype)) {
    case 1:
      return step_calling(run_scalars, 3, choose<uint8_t>, dtype);
    case 2:
      return step_calling(run_scalars, 3, choose<uint16_t>, dtype);
    case 4:
      return step_calling(run_vectors, 3, &ElementwiseKernels::where, dtype);
    case 8:
      return step_calling(run_scalars, 3, choose<uint64_t>, dtype);
    default:
      return nullptr;
  }
}

const StepRegistration registrations[] = {{"Binary", make_binary}, {"Where", make_where}};

}  // namespace
}  // namespace doppio
