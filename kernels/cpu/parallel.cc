#include "kernels/cpu/parallel.h"

namespace doppio::kernels {
namespace {

class Serial final : public Parallel {
  int threads() const override { return 1; }
  void run(int64_t count, Task task, const void* context) override {
    for (int64_t index = 0; index < count; ++index) task(context, index, 0);
  }
};

}  // namespace

Parallel& serial() {
  static Serial instance;
  return instance;
}

}  // namespace doppio::kernels
