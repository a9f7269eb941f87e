// Model files store every integer, even the bytes of a quantized table, as a protobuf varint. The protobuf
// package hands those over one Python object at a time, which takes minutes for a large table.
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "core/error.h"

namespace doppio {
namespace {

constexpr size_t kMaxVarintBytes = 10;

// Stops when `out` is full or no whole varint is left. Returns the elements written and the bytes used.
template <typename T>
std::pair<size_t, size_t> decode(const uint8_t* data, size_t size, uint8_t* out, size_t out_bytes) {
  size_t count = 0, used = 0;
  for (; count < out_bytes / sizeof(T) && used < size; ++count) {
    uint64_t value = 0;
    // In quantized tables one and two bytes alternate at random, so a branch between them would mispredict.
    if (used + 1 < size && !(data[used] & data[used + 1] & 0x80)) {
      const uint64_t more = data[used] >> 7;
      value = (data[used] & 0x7f) | (uint64_t{data[used + 1]} << 7) * more;
      used += 1 + more;
    } else {
      size_t length = 0;
      do {
        if (used + length == size || length == kMaxVarintBytes) return {count, used};
        value |= uint64_t{data[used + length] & 0x7fu} << (7 * length);
      } while (data[used + length++] & 0x80);
      used += length;
    }
    const T element = static_cast<T>(value);
    std::memcpy(out + count * sizeof(T), &element, sizeof(T));
  }
  return {count, used};
}

std::pair<size_t, size_t> decode_varints(const nb::bytes& data, nb::ndarray<nb::ndim<1>, nb::c_contig> out) {
  const auto run = [&](auto decoder) {
    const auto* bytes = static_cast<const uint8_t*>(data.data());
    const size_t size = data.size();
    const WithoutGil released;
    return decoder(bytes, size, static_cast<uint8_t*>(out.data()), out.nbytes());
  };
  switch (out.itemsize()) {
    case 1:
      return run(decode<uint8_t>);
    case 2:
      return run(decode<uint16_t>);
    case 4:
      return run(decode<uint32_t>);
    case 8:
      return run(decode<uint64_t>);
    default:
      fail(Code::kInternal, "varints do not decode to elements of ", out.itemsize(), " bytes");
  }
}

nb::bytes encode_varints(nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig> values) {
  std::vector<uint8_t> encoded(values.size() * kMaxVarintBytes);
  uint8_t* next = encoded.data();
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t value = values(i);
    for (; value >= 0x80; value >>= 7) *next++ = value | 0x80;
    *next++ = value;
  }
  return nb::bytes(encoded.data(), next - encoded.data());
}

}  // namespace

void bind_varints(nb::module_& module) {
  using namespace nb::literals;
  module.def("decode_varints", decode_varints, "data"_a, "out"_a.noconvert());
  module.def("encode_varints", encode_varints, "values"_a);
}

}  // namespace doppio
