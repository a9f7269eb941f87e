// Runs the threads of a block as fibers. Each goes on until it has to wait, and each warp as far ahead of the others as
// the barriers let it, so a missing barrier gives a wrong answer every time. Not thread-safe.
#include "shim.h"

#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

shim::Dimension threadIdx, blockIdx, blockDim, gridDim;

namespace shim {
namespace {

constexpr unsigned kWarpSize = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = 32 << 10;

enum class State { kRunning, kAtShuffle, kAtBarrier, kFinished };

struct Fiber {
  ucontext_t context;
  std::unique_ptr<char[]> stack;
  State state;
  unsigned long long offered, received;
  int distance;
};

Fiber fibers[kMaxThreads];
ucontext_t scheduler;
void (*thread_function)(void*);
void* thread_context;
bool on_fiber = false;

void require(bool holds, const char* message) {
  if (holds) return;
  std::fprintf(stderr, "block %u: %s\n", blockIdx.x, message);
  std::abort();
}

void suspend(State state) {
  require(on_fiber, "a thread waits for others, but the first ended without waiting");
  fibers[threadIdx.x].state = state;
  swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

void resume(unsigned thread) {
  threadIdx.x = thread;
  on_fiber = true;
  swapcontext(&scheduler, &fibers[thread].context);
  on_fiber = false;
}

void prepare(Fiber& fiber) {
  if (!fiber.stack) fiber.stack = std::make_unique<char[]>(kStackBytes);
  getcontext(&fiber.context);
  fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
  fiber.state = State::kRunning;
  const auto run = [] {
    thread_function(thread_context);
    suspend(State::kFinished);
  };
  makecontext(&fiber.context, run, 0);
}

// Until its threads are all at a barrier, or have all finished.
State run_warp(unsigned first) {
  for (Fiber* lanes = fibers + first;;) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      if (lanes[lane].state == State::kRunning) resume(first + lane);
      require(lanes[lane].state == lanes[0].state, "the threads of a warp wait at different points");
    }
    if (lanes[0].state != State::kAtShuffle) return lanes[0].state;
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      lanes[lane].received = lanes[lane ^ lanes[lane].distance].offered;
      lanes[lane].state = State::kRunning;
    }
  }
}

void run_block() {
  prepare(fibers[0]);
  resume(0);
  if (fibers[0].state == State::kFinished) {  // a kernel that never waits needs no more fibers
    for (threadIdx.x = blockDim.x - 1; threadIdx.x > 0; --threadIdx.x) thread_function(thread_context);
    return;
  }
  require(blockDim.x % kWarpSize == 0, "a kernel that waits needs whole warps");
  for (unsigned thread = 1; thread < blockDim.x; ++thread) prepare(fibers[thread]);
  while (true) {
    for (unsigned first = 0; first < blockDim.x; first += kWarpSize) {
      require(run_warp(first) == fibers[0].state, "only some warps reach a barrier");
    }
    if (fibers[0].state == State::kFinished) return;
    for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread].state = State::kRunning;
  }
}

}  // namespace

void run_grid(unsigned blocks, unsigned block_threads, void (*thread)(void*), void* context) {
  require(block_threads <= kMaxThreads, "too many threads");
  gridDim.x = blocks;
  blockDim.x = block_threads;
  thread_function = thread;
  thread_context = context;
  for (blockIdx.x = blocks; blockIdx.x-- > 0;) run_block();  // CUDA promises no order
}

void wait_for_block() { suspend(State::kAtBarrier); }

unsigned long long exchange_in_warp(unsigned mask, unsigned long long bits, int distance) {
  require(mask == ~0u && distance > 0 && distance < static_cast<int>(kWarpSize), "an unsupported shuffle");
  Fiber& fiber = fibers[threadIdx.x];
  fiber.offered = bits;
  fiber.distance = distance;
  suspend(State::kAtShuffle);
  return fiber.received;
}

}  // namespace shim
