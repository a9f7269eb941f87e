#pragma once

#include <array>

#include "core/arena.h"
#include "core/shape.h"
#include "kernels/cpu/scratch.h"

namespace doppio {

// Lends a kernel its working memory for as long as this lives.
class ArenaScratch final : public kernels::Scratch {
 public:
  explicit ArenaScratch(Arena& arena) : arena_(arena) {}

 private:
  void* allocate_array(int64_t count, int64_t element_bytes) override {
    return (leases_.at(used_++) = arena_.lease(checked_mul(count, element_bytes))).data();
  }

  Arena& arena_;
  std::array<Arena::Lease, 4> leases_;
  size_t used_ = 0;
};

}  // namespace doppio
