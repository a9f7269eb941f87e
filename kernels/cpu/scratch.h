#pragma once

#include <cstddef>
#include <cstdint>

namespace doppio::kernels {

// Where a kernel gets working memory, which lasts until it returns. Only the calling thread may ask, never a task.
class Scratch {
 public:
  // Uninitialised and aligned to a cache line. May throw.
  template <typename T>
  T* allocate(int64_t count) {
    return static_cast<T*>(allocate_array(count, sizeof(T)));
  }

 protected:
  ~Scratch() = default;
  virtual void* allocate_array(int64_t count, int64_t element_bytes) = 0;
};

}  // namespace doppio::kernels
