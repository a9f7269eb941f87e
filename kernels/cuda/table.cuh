// An embedding table. With 8 or 4 bits, a row of codes ends in a scale and a minimum, as floats or as halves.
#pragma once

#include "common.cuh"

// A row has any length, so its trailer is not aligned.
__device__ inline unsigned short two_bytes(const unsigned char* bytes) { return bytes[0] | bytes[1] << 8; }
__device__ inline float unaligned_float(const unsigned char* bytes) {
  return __uint_as_float(two_bytes(bytes) | static_cast<unsigned>(two_bytes(bytes + 2)) << 16);
}

template <class Stored, int kBits>
struct Table {
  const Stored* data;
  Index rows, row_length;

  __device__ auto at(Index row, Index column) const {
    const Stored *first = data + row * row_length, *trailer = first + row_length - kBits;
    if constexpr (kBits == 8) {
      return first[column] * unaligned_float(trailer) + unaligned_float(trailer + 4);
    } else if constexpr (kBits == 4) {
      const int code = first[column / 2] >> (column % 2 * 4) & 15;
      return code * half_to_float(two_bytes(trailer)) + half_to_float(two_bytes(trailer + 2));
    } else {
      return widen(first[column]);
    }
  }
};
