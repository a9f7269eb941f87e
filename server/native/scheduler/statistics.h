// What a scheduler counts. Any thread may add or read at any time, without a lock.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "core/error.h"

namespace doppio {

class Counter {
 public:
  void add(uint64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_ = 0;
};

struct LatencyHistogram {
  // The inclusive upper bound of each bucket but the last. Ranking models run for microseconds, large ones for seconds.
  static constexpr std::array<int64_t, 21> kBoundsUs = {
      10,     25,      50,      100,     250,       500,       1'000,     2'500,      5'000,      10'000,    25'000,
      50'000, 100'000, 250'000, 500'000, 1'000'000, 2'500'000, 5'000'000, 10'000'000, 25'000'000, 60'000'000};

  void record(std::chrono::nanoseconds latency) {
    const int64_t latency_us = std::chrono::ceil<std::chrono::microseconds>(latency).count();
    buckets[std::ranges::lower_bound(kBoundsUs, latency_us) - kBoundsUs.begin()].add();
    sum_ns.add(latency.count());
  }

  std::array<Counter, kBoundsUs.size() + 1> buckets;
  Counter sum_ns;
};

struct Statistics {
  Counter successes;
  std::array<Counter, static_cast<size_t>(Code::kInternal) + 1> failures;  // by Code

  // Of the successes. Total is from submission until the response is encoded.
  LatencyHistogram queue, compute, total;
};

}  // namespace doppio
