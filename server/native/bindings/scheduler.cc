#include "scheduler/scheduler.h"

#include <nanobind/stl/string.h>

#include <cmath>
#include <unordered_set>

#include "bindings/bindings.h"
#include "bindings/gil.h"

namespace doppio {
namespace {

using Clock = Scheduler::Clock;

// grpcio reports "no deadline" as centuries, which would overflow the clock.
constexpr double kForeverSeconds = 1e9;

Clock::time_point deadline_after(double seconds) {
  if (!(seconds < kForeverSeconds)) return Cancellation::kNoDeadline;
  return Clock::now() + std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(std::max(seconds, 0.0)));
}

// A scheduler whose workers may need the GIL, so it is never waited for with the GIL held, nor left running at exit.
class OwnedScheduler {
 public:
  OwnedScheduler(std::string name, std::string version, Runner& runner, CpuPool& cpus, const Scheduler::Limits& limits)
      : runner_(nb::find(runner)), cpus_(nb::find(cpus)) {
    {
      const WithoutGil released;
      scheduler_.emplace(std::move(name), std::move(version), runner, cpus, limits);
    }
    live().insert(this);
  }

  ~OwnedScheduler() {
    live().erase(this);
    const WithoutGil released;
    scheduler_.reset();
  }

  Scheduler* operator->() { return &*scheduler_; }

  // By now only daemon threads can be waiting for answers, so their calls are cancelled rather than finished.
  static void close_all_at_exit() {
    while (!live().empty()) {
      OwnedScheduler& scheduler = *live().extract(live().begin()).value();
      const nb::object keep_alive = nb::find(scheduler);
      const WithoutGil released;
      scheduler->drain(Clock::now());
      scheduler->close();
    }
  }

 private:
  static std::unordered_set<OwnedScheduler*>& live() {  // guarded by the GIL
    static auto* schedulers = new std::unordered_set<OwnedScheduler*>;
    return *schedulers;
  }

  const nb::object runner_, cpus_;
  std::optional<Scheduler> scheduler_;
};

// A call that its Python thread waits for, and that any other may cancel.
class BlockingCall : public Call {
 public:
  BlockingCall(OwnedScheduler& scheduler, nb::bytes request, double timeout_secs)
      : Call({request.c_str(), request.size()}, deadline_after(timeout_secs)),
        scheduler_(scheduler),
        scheduler_owner_(nb::find(scheduler)),
        request_owner_(std::move(request)) {}

  nb::bytes run() {
    if (std::exchange(submitted_, true)) fail(Code::kInternal, "a call runs only once");
    const Result result = submit_and_wait();
    if (const Error* error = std::get_if<Error>(&result)) throw *error;
    const std::string& response = std::get<std::string>(result);
    return nb::bytes(response.data(), response.size());
  }

  void cancel() { scheduler_->cancel(*this); }

 private:
  Result submit_and_wait() {
    const WithoutGil released;
    scheduler_->submit(*this);
    std::unique_lock lock(mutex_);
    completed_.wait(lock, [&] { return result_.has_value(); });
    return *std::move(result_);
  }

  void complete(Result result) noexcept override {
    const std::lock_guard lock(mutex_);  // held while notifying, or the waiter could destroy the call first
    result_ = std::move(result);
    completed_.notify_one();
  }

  OwnedScheduler& scheduler_;
  const nb::object scheduler_owner_, request_owner_;
  bool submitted_ = false;  // guarded by the GIL
  std::mutex mutex_;
  std::condition_variable completed_;
  std::optional<Result> result_;
};

nb::dict outcomes(const Statistics& statistics) {
  constexpr std::pair<Code, const char*> kFailures[] = {
      {Code::kInvalidInput, "invalid_input"},
      {Code::kUnsupported, "unsupported"},
      {Code::kLimitExceeded, "limit_exceeded"},
      {Code::kCancelled, "cancelled"},
      {Code::kDeadlineExceeded, "deadline_exceeded"},
      {Code::kUnavailable, "unavailable"},
      {Code::kInternal, "internal"},
  };
  static_assert(std::size(kFailures) == std::tuple_size_v<decltype(Statistics::failures)>);
  nb::dict counts;
  counts["success"] = statistics.successes.value();
  for (const auto& [code, name] : kFailures) counts[name] = statistics.failures[static_cast<size_t>(code)].value();
  return counts;
}

nb::tuple snapshot(const LatencyHistogram& histogram) {
  nb::list buckets;
  uint64_t count = 0;
  for (size_t index = 0; index < histogram.buckets.size(); ++index) {
    count += histogram.buckets[index].value();
    const double bound = index < histogram.kBoundsUs.size() ? histogram.kBoundsUs[index] / 1e6 : INFINITY;
    buckets.append(nb::make_tuple(bound, count));
  }
  return nb::make_tuple(buckets, histogram.sum_ns.value() / 1e9);
}

nb::dict latencies(const Statistics& statistics) {
  nb::dict histograms;
  histograms["queue"] = snapshot(statistics.queue);
  histograms["compute"] = snapshot(statistics.compute);
  histograms["total"] = snapshot(statistics.total);
  return histograms;
}

}  // namespace

void bind_scheduler(nb::module_& module) {
  using namespace nb::literals;
  const nb::call_guard<WithoutGil> without_gil;

  nb::class_<CpuPool>(module, "CpuPool").def(nb::init<int>(), "size"_a);

  nb::class_<OwnedScheduler>(module, "Scheduler")
      .def(
          "__init__",
          [](OwnedScheduler* self, std::string name, std::string version, Runner& runner, CpuPool& cpus, size_t workers,
             size_t max_queue_size, size_t max_queue_bytes, size_t max_input_bytes) {
            new (self) OwnedScheduler(std::move(name), std::move(version), runner, cpus,
                                      {workers, max_queue_size, max_queue_bytes, max_input_bytes});
          },
          "name"_a, "version"_a, "runner"_a, "cpus"_a, nb::kw_only(), "workers"_a, "max_queue_size"_a,
          "max_queue_bytes"_a, "max_input_bytes"_a)
      .def(
          "drain", [](OwnedScheduler& self, double timeout_secs) { return self->drain(deadline_after(timeout_secs)); },
          "timeout_secs"_a, without_gil)
      .def(
          "close", [](OwnedScheduler& self) { self->close(); }, without_gil)
      .def_prop_ro("queue_depth", [](OwnedScheduler& self) { return self->queue_depth(); })
      .def("outcomes", [](OwnedScheduler& self) { return outcomes(self->statistics()); })
      .def("latencies", [](OwnedScheduler& self) { return latencies(self->statistics()); });

  nb::class_<BlockingCall>(module, "Call")
      .def(nb::init<OwnedScheduler&, nb::bytes, double>(), "scheduler"_a, "request"_a,
           "timeout_secs"_a = double{INFINITY})
      .def("run", &BlockingCall::run)
      .def("cancel", &BlockingCall::cancel);

  nb::module_::import_("atexit").attr("register")(nb::cpp_function(&OwnedScheduler::close_all_at_exit));
}

}  // namespace doppio
