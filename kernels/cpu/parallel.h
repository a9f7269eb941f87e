#pragma once

#include <cstdint>

namespace doppio::kernels {

// The threads that a kernel may split its work over. The caller owns them; a kernel never starts one.
class Parallel {
 public:
  // Must not throw, nor use the Parallel that runs it.
  using Task = void (*)(const void* context, int64_t task, int thread);

  // How many tasks may run at once; at least 1.
  virtual int threads() const = 0;

  // Calls `fn(task, thread)` for each task in [0, count), in any order, and returns when all are done. `thread` is in
  // [0, threads()) and differs between calls that overlap, so it can pick a share of scratch memory.
  template <typename Fn>
  void for_each(int64_t count, const Fn& fn) {
    const Task call = [](const void* context, int64_t task, int thread) {
      (*static_cast<const Fn*>(context))(task, thread);
    };
    if (count > 1 && threads() > 1) return run(count, call, &fn);
    for (int64_t task = 0; task < count; ++task) call(&fn, task, 0);
  }

 protected:
  ~Parallel() = default;

  // As for_each, which calls this only with two or more tasks and threads.
  virtual void run(int64_t count, Task task, const void* context) = 0;
};

// Runs everything on the calling thread. Thread-safe.
Parallel& serial();

}  // namespace doppio::kernels
