#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace doppio {

// As nb::gil_scoped_release, but safe on a daemon thread. Before 3.14, Python unwinds a thread that wants the GIL back
// while the interpreter exits, and unwinding through a destructor aborts the process. This parks the thread instead.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace doppio
