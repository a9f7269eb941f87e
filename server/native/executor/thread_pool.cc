#include "executor/thread_pool.h"

#include <chrono>
#include <system_error>

#include "core/error.h"

namespace doppio {
namespace {

// Long enough to bridge the serial steps between two kernels, short enough to give the CPU back soon after a run.
constexpr std::chrono::microseconds kSpinTime(100);

// Whether `done` came true in time.
template <typename Done>
bool spin_until(Done done) {
  const auto give_up = std::chrono::steady_clock::now() + kSpinTime;
  while (!done()) {
    if (std::chrono::steady_clock::now() >= give_up) return false;
  }
  return true;
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) helpers_.emplace_back(&ThreadPool::help, this, thread);
  } catch (const std::system_error& error) {
    stop();
    fail(Code::kLimitExceeded, "cannot start ", threads, " threads: ", error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++round_;
  round_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(int64_t count, Task task, const void* context) {
  task_ = task;
  context_ = context;
  count_ = count;
  next_task_ = 0;
  open_ = true;
  ++round_;
  round_.notify_all();
  take_tasks(0);
  // A helper enters and then reads `open_`; this does the reverse. So either it sees the door shut, or we see it
  // inside.
  open_ = false;
  while (!spin_until([&] { return inside_ == 0; })) std::this_thread::yield();
}

void ThreadPool::help(int thread) {
  for (uint32_t seen = 0;;) {
    if (!spin_until([&] { return round_ != seen; })) round_.wait(seen);
    seen = round_;
    if (stopping_) return;
    ++inside_;
    if (open_) take_tasks(thread);
    --inside_;
  }
}

void ThreadPool::take_tasks(int thread) {
  for (int64_t task; (task = next_task_.fetch_add(1, std::memory_order_relaxed)) < count_;)
    task_(context_, task, thread);
}

}  // namespace doppio
