#include "core/tensor.h"

#include <cstring>
#include <iterator>

namespace doppio {

DType dtype_named(std::string_view name) {
  for (size_t index = 0; index < std::size(kDTypes); ++index) {
    if (kDTypes[index].name == name) return static_cast<DType>(index);
  }
  fail(Code::kUnsupported, "unknown element type '", name, "'");
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (int axis = 0; axis < shape.rank(); ++axis) out << (axis ? ", " : "") << shape[axis];
  return out << ']';
}

// An empty tensor's other sizes must not overflow either, or a step's strides would.
static int64_t checked_extent_bytes(DType dtype, const Shape& shape) {
  int64_t extent = dtype == DType::kString ? sizeof(void*) : size_of(dtype);  // NumPy holds a string by pointer
  for (int64_t dim : shape) extent = checked_mul(extent, std::max<int64_t>(dim, 1));
  return extent;
}

Tensor Tensor::allocate(Arena& arena, DType dtype, const Shape& shape) {
  const int64_t extent = checked_extent_bytes(dtype, shape);
  const size_t size_bytes = shape.elements() ? extent : 0;
  Arena::Lease block = arena.lease(size_bytes);
  void* data = block.data();
  return Tensor(dtype, shape, data, size_bytes, std::move(block));
}

Tensor Tensor::allocate_strings(Arena& arena, const Shape& shape, size_t size_bytes) {
  Arena::Lease block = arena.lease(size_bytes);
  void* data = block.data();
  return Tensor(DType::kString, shape, data, size_bytes, std::move(block));
}

Tensor Tensor::borrow(DType dtype, const Shape& shape, const void* data, size_t size_bytes) {
  alignas(Arena::kAlignment) static constexpr std::byte kNothing[1]{};  // an empty tensor is still present
  return Tensor(dtype, shape, const_cast<void*>(size_bytes ? data : kNothing), size_bytes, {});
}

Tensor Tensor::reshaped(const Shape& shape) const {
  require(shape.elements() == elements(), "cannot reshape ", shape_, " to ", shape);
  if (!size_bytes_) checked_extent_bytes(dtype_, shape);
  return Tensor(dtype_, shape, data_, size_bytes_, block_);
}

Tensor Tensor::part(int64_t first, const Shape& shape) const {
  const size_t element_bytes = size_of(dtype_);
  void* data = static_cast<std::byte*>(data_) + first * element_bytes;
  return Tensor(dtype_, shape, data, shape.elements() * element_bytes, block_);
}

Tensor Tensor::cloned(Arena& arena) const {
  Arena::Lease block = arena.lease(size_bytes_);
  void* data = std::memcpy(block.data(), data_, size_bytes_);
  return Tensor(dtype_, shape_, data, size_bytes_, std::move(block));
}

}  // namespace doppio
