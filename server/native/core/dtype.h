#pragma once

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string_view>

namespace doppio {

enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kString,
  kPackedFloat16,
};

struct DTypeInfo {
  std::string_view name;  // as in doppio.graph.dtypes
  size_t size_bytes;      // 0 for strings, whose elements vary
};

inline constexpr DTypeInfo kDTypes[] = {
    {"bool", 1},     {"int8", 1},    {"int16", 2},   {"int32", 4},  {"int64", 8},
    {"uint8", 1},    {"uint16", 2},  {"uint32", 4},  {"uint64", 8}, {"float16", 2},
    {"bfloat16", 2}, {"float32", 4}, {"float64", 8}, {"string", 0}, {"packed_float16", 2},
};

constexpr std::string_view name_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].name; }
constexpr size_t size_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].size_bytes; }
DType dtype_named(std::string_view name);

inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

}  // namespace doppio
