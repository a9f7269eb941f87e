#pragma once

#include <cstdint>
#include <string_view>

#include "codec/wire.h"
#include "core/dtype.h"

namespace doppio {

// A field of InferTensorContents.
struct ContentsField {
  uint32_t number;
  std::string_view name;
  wire::Type element;
};

inline constexpr ContentsField kContentsFields[] = {
    {1, "bool_contents", wire::Type::kVarint},   {2, "int_contents", wire::Type::kVarint},
    {3, "int64_contents", wire::Type::kVarint},  {4, "uint_contents", wire::Type::kVarint},
    {5, "uint64_contents", wire::Type::kVarint}, {6, "fp32_contents", wire::Type::kFixed32},
    {7, "fp64_contents", wire::Type::kFixed64},  {8, "bytes_contents", wire::Type::kDelimited},
};

// An element type as the protocol knows it.
struct Datatype {
  DType dtype;
  std::string_view name;
  uint32_t contents_field;  // 0: it only travels raw
};

// Throws kUnsupported for a type that the protocol lacks.
const Datatype& datatype_of(DType dtype);
// Throws kInvalidInput, naming the `input`, if there is none.
const Datatype& datatype_named(std::string_view name, std::string_view input);

}  // namespace doppio
