#pragma once

#include <cstddef>
#include <memory>

namespace doppio::kernels {

// Uninitialised, cache-line-aligned memory for packed weights. A large one asks for huge pages, since weights are
// streamed through and would otherwise miss the TLB every 4 KiB.
class Buffer {
 public:
  explicit Buffer(size_t size_bytes);  // throws std::bad_alloc

  template <typename T>
  T* data() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  struct Release {
    size_t size_bytes;
    void operator()(void* memory) const;
  };

  std::unique_ptr<void, Release> memory_;
};

}  // namespace doppio::kernels
