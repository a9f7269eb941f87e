#include "kernels/cpu/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace doppio::kernels {
namespace {

constexpr std::align_val_t kCacheLine{64};
constexpr size_t kHugePageBytes = size_t{2} << 20;

// Starts on a huge page. Only whole ones become huge, so the end wastes no more than a small page.
void* map_aligned(size_t size_bytes) {
  const size_t page_bytes = sysconf(_SC_PAGESIZE);
  const size_t kept_bytes = (size_bytes + page_bytes - 1) / page_bytes * page_bytes;
  size_t spare_bytes = kept_bytes + kHugePageBytes;
  void* const mapping = mmap(nullptr, spare_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();

  void* start = mapping;
  std::align(kHugePageBytes, kept_bytes, start, spare_bytes);
  if (start != mapping) munmap(mapping, static_cast<char*>(start) - static_cast<char*>(mapping));
  munmap(static_cast<char*>(start) + kept_bytes, spare_bytes - kept_bytes);
#ifdef MADV_HUGEPAGE
  madvise(start, kept_bytes, MADV_HUGEPAGE);
#endif
  return start;
}

}  // namespace

Buffer::Buffer(size_t size_bytes)
    : memory_(size_bytes < kHugePageBytes ? operator new(size_bytes, kCacheLine) : map_aligned(size_bytes),
              Release{size_bytes}) {}

void Buffer::Release::operator()(void* memory) const {
  if (size_bytes < kHugePageBytes) {
    operator delete(memory, kCacheLine);
  } else {
    munmap(memory, size_bytes);
  }
}

}  // namespace doppio::kernels
