#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>
#include <memory>

#include "bindings/arrays.h"

namespace doppio {

[[noreturn]] inline void park_thread() {
  for (;;) pause();
}

// Before 3.14, Python unwinds a daemon thread that wants the GIL while the interpreter exits. That would run our
// destructors without the GIL, or abort in a noexcept one. This parks the thread instead, as 3.14 does, so it goes
// directly around whatever takes the GIL or runs Python code.
template <typename Action>
auto parking_at_exit(Action&& action) {
  try {
    return action();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    park_thread();
  }
}

template <typename... Arguments>
nb::object call_python(nb::handle callable, const Arguments&... arguments) {
  return parking_at_exit([&] { return callable(arguments...); });
}

// As nb::gil_scoped_release, but safe on a daemon thread.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    parking_at_exit([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

// As nb::gil_scoped_acquire, but safe on a daemon thread.
class WithGil {
 public:
  WithGil() {
    if (!Py_IsInitialized() && !PyGILState_GetThisThreadState()) park_thread();
    state_ = parking_at_exit(PyGILState_Ensure);
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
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

// Python's failures leave this as Errors. KeyboardInterrupt and SystemExit are not failures, and pass through.
template <typename Action>
auto with_gil(Action&& action) {
  const WithGil gil;
  try {
    return action();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw to_error(error);
  }
}

// Holds Python objects for threads that may drop their share without the GIL.
template <typename T>
std::shared_ptr<T> share_between_threads(T objects) {
  return {new T(std::move(objects)), [](T* last) {
            const WithGil gil;
            delete last;
          }};
}

}  // namespace doppio
