#pragma once

#include <atomic>
#include <chrono>

#include "core/error.h"

namespace doppio {

// Tells a run to stop. Any thread may cancel; the executor looks between steps.
class Cancellation {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNoDeadline = Clock::time_point::max();

  explicit Cancellation(Clock::time_point deadline = kNoDeadline) : deadline_(deadline) {}

  void cancel() { cancelled_.store(true, std::memory_order_relaxed); }
  Clock::time_point deadline() const { return deadline_; }

  void throw_if_stopped() const {
    if (cancelled_.load(std::memory_order_relaxed)) fail(Code::kCancelled, "the request was cancelled");
    if (deadline_ != kNoDeadline && Clock::now() >= deadline_) {
      fail(Code::kDeadlineExceeded, "the request passed its deadline");
    }
  }

 private:
  std::atomic<bool> cancelled_ = false;
  const Clock::time_point deadline_;
};

}  // namespace doppio
