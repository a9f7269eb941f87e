#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <variant>
#include <vector>

#include "codec/request.h"
#include "core/runner.h"
#include "scheduler/cpu_pool.h"
#include "scheduler/statistics.h"

namespace doppio {

// One request on its way through a scheduler; a transport derives from it. The call and its bytes, a serialised
// ModelInferRequest, must stay alive from `submit` until `complete` is entered.
class Call {
 public:
  using Clock = Cancellation::Clock;
  using Result = std::variant<std::string, Error>;  // a serialised ModelInferResponse, or why there is none

  Call(std::string_view bytes, Clock::time_point deadline) : bytes_(bytes), cancellation_(deadline) {}
  virtual ~Call() = default;

 private:
  friend class Scheduler;

  // Called exactly once, with no lock held: by a worker, or from inside `submit`, `cancel` or `drain`. Must not block.
  virtual void complete(Result result) noexcept = 0;

  const std::string_view bytes_;
  Cancellation cancellation_;
  std::optional<InferRequest> request_;
  Clock::time_point submitted_at_;
  // Changed only under the scheduler's mutex.
  bool queued_ = false;
  bool abandoned_ = false;  // by a drain that ran out of time
};

// Serves one version of one model: a bounded queue, and worker threads that each own a session. Thread-safe.
class Scheduler {
 public:
  using Clock = Call::Clock;

  struct Limits {
    size_t workers;
    size_t max_queue_size;   // requests that may wait, besides one for each worker
    size_t max_queue_bytes;  // of the waiting requests; one that is larger may still wait alone
    size_t max_input_bytes;  // for one request's inputs, where they cannot be used in place
  };

  // Returns once every worker has opened its session, or throws the first failure with no thread left behind.
  // The runner and the pool must outlive the scheduler.
  Scheduler(std::string model_name, std::string model_version, Runner& runner, CpuPool& cpus, const Limits& limits);
  ~Scheduler() { close(); }

  // Never waits: a full queue completes the call with kUnavailable.
  void submit(Call& call);

  // A waiting call completes now, and a running one when its session notices. Fine before `submit` and after
  // completion. A transport also calls this when the deadline passes, to free the call's place in the queue.
  void cancel(Call& call);

  // Refuses new calls and waits for the accepted ones. At `deadline`, fails the rest as kUnavailable, and is false.
  bool drain(Clock::time_point deadline);

  // Refuses new calls, finishes the accepted ones, closes the sessions and joins the workers.
  void close();

  const Statistics& statistics() const { return statistics_; }
  size_t queue_depth() const;

 private:
  void work();
  std::unique_ptr<Session> open_session();
  bool wait_for_work();
  Call* take();
  std::string run(Call& call, Session& session, Arena& arena);
  // Returns whether more calls are waiting.
  bool retire(Call& call, Call::Result result);

  void enqueue(Call& call);
  void dequeue(Call& call);
  void complete(Call& call, Call::Result result);
  void stop_accepting();
  Error stopping_error() const;
  Error why_cancelled(const Call& call) const;
  bool idle() const { return queue_.empty() && running_.empty(); }

  const std::string model_name_;
  const std::string model_version_;
  Runner& runner_;
  CpuPool& cpus_;
  CpuPool::Account account_;
  const Limits limits_;
  Statistics statistics_;

  mutable std::mutex mutex_;  // guards the next group, and is never held across a call to a session or a transport
  std::deque<Call*> queue_;
  size_t queue_bytes_ = 0;
  std::vector<Call*> running_;
  bool accepting_ = true;
  size_t sessions_tried_ = 0;
  std::optional<Error> open_failure_;
  std::condition_variable has_work_;
  std::condition_variable settled_;  // a session was tried, or a stopping scheduler fell idle

  std::mutex join_mutex_;
  std::vector<std::thread> workers_;
};

}  // namespace doppio
