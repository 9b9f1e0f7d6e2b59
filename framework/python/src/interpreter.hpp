/// Living with the GIL, signals and the interpreter's exit.
///
/// A host task needs the GIL, so no call that might wait for a stream may hold it.
#pragma once

#include <exception>
#include <functional>
#include <limits>
#include <memory>

#include "bindings.hpp"

namespace backplane::python {

void watch_interpreter();

/// Lets go of the GIL.
PyThreadState* unlock();
/// Takes the GIL back. A thread that comes too late for that stops here for good. Raises what a
/// signal handler has raised during one of the framework's own waits.
void relock(PyThreadState* state);

/// Calls `work` without the GIL.
template <class Work>
auto unlocked(const Work& work) {
  using Result = std::invoke_result_t<Work>;
  if constexpr (std::is_void_v<Result>) {
    std::exception_ptr failure;
    PyThreadState* state = unlock();
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    relock(state);
    if (failure) std::rethrow_exception(failure);
  } else {
    std::optional<Result> result;
    unlocked([&] { result.emplace(work()); });
    return std::move(*result);
  }
}

/// A method that releases the GIL.
template <class Class, class Result, class... Arguments>
auto unlocking(Result (Class::*method)(Arguments...) const) {
  return [method](const Class& self, Arguments... arguments) {
    return unlocked([&] { return (self.*method)(arguments...); });
  };
}

/// Waits until `is_done` gives true, or for `limit` seconds, and tells which. Raises what a signal
/// handler raises.
bool poll(const std::function<bool()>& is_done,
          double limit = std::numeric_limits<double>::infinity());

// On the main thread, these wait for the work so far in a way that Ctrl-C ends. They leave its
// failure to the blocking call that must follow, which then has nothing to wait for.
void heed_signals_until(const Event& event);
void heed_signals_until(const Stream& stream);
/// The same, if a Python task may be holding the stream's work back.
void heed_signals_behind_tasks(const Stream& stream);

/// Waits that heed signals, and raise the work's failure.
void wait_for_end(const Event& event);
void synchronize(const Stream& stream);

/// Shares something whose destructor needs the GIL. Any thread may drop it, under any lock: it is
/// destroyed soon after, by one that runs Python.
std::shared_ptr<void> share(std::shared_ptr<void> python_owned);
using SharedObject = std::shared_ptr<nb::object>;
SharedObject share_object(nb::handle object);

/// The interpreter's exit waits for as long as one of these lives.
std::shared_ptr<void> hold_exit();
/// What a stream's thread calls. An exception of `task` becomes an `Error`, with its traceback.
std::function<void()> to_host_task(SharedObject task);

}  // namespace backplane::python
