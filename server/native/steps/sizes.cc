// The steps that compute with sizes, and the one that checks them.
#include <algorithm>
#include <cstring>

#include "executor/step.h"

namespace doppio {
namespace {

// As in doppio.primitives.shapes.
enum Opcode : int64_t { kNumber, kAxis, kElement, kAdd, kMultiply, kFloorDiv, kMax, kMin, kBroadcast, kEqual };

int64_t floor_divide(int64_t dividend, int64_t divisor) {
  require(divisor != 0, "a size is divided by zero");
  if (divisor == -1) return checked_mul(dividend, -1);
  return dividend / divisor - (dividend % divisor != 0 && (dividend < 0) != (divisor < 0));
}

int64_t combine(int64_t opcode, int64_t a, int64_t b) {
  switch (opcode) {
    case kAdd:
      return checked_add(a, b);
    case kMultiply:
      return checked_mul(a, b);
    case kFloorDiv:
      return floor_divide(a, b);
    case kMax:
      return std::max(a, b);
    case kMin:
      return std::min(a, b);
    case kBroadcast:
      return a == 1 ? b : a;
    case kEqual:
      return a == b;
  }
  fail(Code::kInternal, "unknown opcode ", opcode);
}

int64_t element_of(const Tensor& tensor, int64_t index) {
  require(index < tensor.elements(), "expected at least ", index + 1, " sizes, got ", tensor.elements());
  switch (tensor.dtype()) {
    case DType::kBool:
      return tensor.data<uint8_t>()[index] != 0;
    case DType::kInt8:
      return tensor.data<int8_t>()[index];
    case DType::kInt16:
      return tensor.data<int16_t>()[index];
    case DType::kInt32:
      return tensor.data<int32_t>()[index];
    case DType::kInt64:
      return tensor.data<int64_t>()[index];
    case DType::kUint8:
      return tensor.data<uint8_t>()[index];
    case DType::kUint16:
      return tensor.data<uint16_t>()[index];
    case DType::kUint32:
      return tensor.data<uint32_t>()[index];
    case DType::kUint64:
      return static_cast<int64_t>(std::min<uint64_t>(tensor.data<uint64_t>()[index], INT64_MAX));
    default:
      fail(Code::kInternal, "a size cannot be ", tensor.dtype());
  }
}

class DimsStep : public Step {
 public:
  DimsStep(std::vector<int64_t> program, OperandSpec result)
      : program_(std::move(program)), result_(std::move(result)) {}

  void run(StepContext& context) const override {
    const Arena::Lease memory = context.arena().lease(program_.size() * sizeof(int64_t));
    int64_t* const stack = static_cast<int64_t*>(memory.data());
    int64_t* top = stack;
    for (const int64_t *code = program_.data(), *end = code + program_.size(); code != end;) {
      const int64_t opcode = *code++;
      if (opcode == kNumber) {
        *top++ = *code++;
      } else if (opcode == kAxis || opcode == kElement) {
        const Tensor& origin = context.input(code[0]);
        *top++ = opcode == kAxis ? origin.shape()[code[1]] : element_of(origin, code[1]);
        code += 2;
      } else {
        --top;
        top[-1] = combine(opcode, top[-1], top[0]);
      }
    }

    if (result_.dtype == DType::kInt64) {
      std::copy(stack, top, allocate<int64_t>(context));
    } else if (result_.dtype == DType::kBool) {
      std::copy(stack, top, allocate<bool>(context));
    } else {
      std::transform(stack, top, allocate<int32_t>(context), [](int64_t size) {
        require(size >= INT32_MIN && size <= INT32_MAX, "size ", size, " overflows int32");
        return static_cast<int32_t>(size);
      });
    }
  }

 private:
  template <typename T>
  T* allocate(StepContext& context) const {
    return context.allocate_output<T>(0, result_.dtype, result_.shape);
  }

  const std::vector<int64_t> program_;
  const OperandSpec result_;
};

class CheckStep : public Step {
 public:
  explicit CheckStep(std::string message) : message_(std::move(message)) {}

  void run(StepContext& context) const override {
    const Tensor& holds = context.input(0);
    if (!std::memchr(holds.data(), 0, holds.size_bytes())) return;
    std::string message = message_;
    const Tensor& shown = context.input(1);
    for (int64_t number : std::span(shown.data<int64_t>(), shown.elements())) {
      if (const size_t at = message.find("{}"); at != message.npos) message.replace(at, 2, std::to_string(number));
    }
    fail(Code::kInvalidInput, message);
  }

 private:
  const std::string message_;
};

std::unique_ptr<Step> make_dims(StepSpec& spec) {
  return std::make_unique<DimsStep>(spec.attributes().integers("program"), spec.output(0));
}

std::unique_ptr<Step> make_check(StepSpec& spec) {
  return std::make_unique<CheckStep>(spec.attributes().text("message"));
}

const StepRegistration dims("Dims", make_dims);
const StepRegistration check("Check", make_check);

}  // namespace
}  // namespace doppio
