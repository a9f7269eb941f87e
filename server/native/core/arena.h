#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace doppio {

// The memory of one workspace. Freed blocks are kept and handed out again, the most recent first, so a model in steady
// state never calls the system allocator and mostly writes to memory that is still in cache.
//
// Not thread-safe: an arena and its leases belong to one thread at a time. It must outlive its leases.
class Arena {
  struct Block;

 public:
  static constexpr size_t kAlignment = 64;

  // Shared ownership of a block, which returns to the arena with its last lease.
  class Lease {
   public:
    Lease() = default;
    Lease(const Lease& other) : block_(other.block_) {
      if (block_) ++block_->leases;
    }
    Lease(Lease&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
    Lease& operator=(Lease other) noexcept {
      std::swap(block_, other.block_);
      return *this;
    }
    ~Lease() {
      if (block_ && --block_->leases == 0) block_->arena->take_back(block_);
    }

    explicit operator bool() const { return block_ != nullptr; }
    void* data() const { return block_ + 1; }

   private:
    friend class Arena;
    explicit Lease(Block* block) : block_(block) {}
    Block* block_ = nullptr;
  };

  explicit Arena(size_t limit_bytes);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Throws kLimitExceeded rather than hold more than the limit.
  Lease lease(size_t size_bytes);

  // Call between runs. Gives back to the system the blocks that recent runs did not need.
  void trim();

  size_t reserved_bytes() const { return reserved_bytes_; }

 private:
  struct alignas(kAlignment) Block {  // the data follows
    Arena* arena;
    Block* next_free;
    size_t capacity_bytes;
    size_t size_class;
    size_t leases;
    size_t last_run;
  };

  void take_back(Block* block) { block->next_free = std::exchange(free_[block->size_class], block); }
  Block* reserve(size_t size_class);
  void release_unused_since(size_t run);

  const size_t limit_bytes_;
  size_t reserved_bytes_ = 0;
  size_t run_ = 0;
  std::vector<Block*> free_;  // a stack for each size class
};

}  // namespace doppio
