#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>

#include "bindings/arrays.h"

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

// Gives a native thread one Python thread state for as long as this lives. Otherwise each taking of the GIL makes a new
// one, and a session would lose its thread-locals, such as CuPy's current stream, between runs.
class ThreadStatePin {
 public:
  ThreadStatePin() {
    if (PyGILState_GetThisThreadState()) return;
    PyGILState_Ensure();
    state_ = PyEval_SaveThread();
  }
  ThreadStatePin(const ThreadStatePin&) = delete;
  ThreadStatePin& operator=(const ThreadStatePin&) = delete;
  ~ThreadStatePin() {
    if (!state_) return;
    PyEval_RestoreThread(state_);
    PyGILState_Release(PyGILState_UNLOCKED);
  }

 private:
  PyThreadState* state_ = nullptr;
};

// Python's exceptions leave this as Errors.
template <typename Action>
auto with_gil(Action&& action) {
  const nb::gil_scoped_acquire gil;
  if (!gil) fail(Code::kUnavailable, "the interpreter is exiting");
  try {
    return action();
  } catch (const nb::python_error& error) {
    throw to_error(error);
  }
}

// Holds Python objects for threads that may drop their share without the GIL.
template <typename T>
std::shared_ptr<T> share_between_threads(T objects) {
  return {new T(std::move(objects)), [](T* last) {
            if (const nb::gil_scoped_acquire gil; gil) delete last;
          }};
}

}  // namespace doppio
