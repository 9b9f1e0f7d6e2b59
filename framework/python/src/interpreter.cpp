#include "interpreter.hpp"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <backplane/interruption.hpp>
#include <chrono>
#include <thread>

namespace backplane::python {
namespace {

/// What waits for the GIL. The list has no lock, which a fork could leave taken.
struct Dropped {
  std::shared_ptr<void> owned;
  Dropped* next = nullptr;
};
std::atomic<Dropped*> dropped{nullptr};
std::atomic<std::int64_t> exit_holds{0};

int destroy_dropped(void* /*unused*/) {
  if (dropped.load(std::memory_order_relaxed) == nullptr) return 0;
  for (Dropped* item = dropped.exchange(nullptr); item != nullptr;)
    delete std::exchange(item, item->next);
  return 0;
}

/// Before 3.14, Python ends a thread that wants the GIL during its exit by unwinding the stack,
/// which C++ code would turn into an abort.
template <class Work>
void survive_exit(const Work& work) {
  try {
    work();
  } catch (abi::__forced_unwind&) {
    for (;;) pause();
  }
}

/// Clears the exception that has been raised, and describes it.
std::string take_traceback() {
  const nb::python_error raised;
  try {
    const nb::object lines =
        nb::module_::import_("traceback").attr("format_exception")(raised.value());
    const nb::object text =
        nb::str("").attr("join")(lines).attr("replace")(nb::str("\0", 1), "\\0");
    return nb::bytes(text.attr("rstrip")().attr("encode")("utf-8", "backslashreplace")).c_str();
  } catch (const nb::python_error&) {
    return "a host task raised an exception that cannot be shown";
  }
}

bool is_main_thread() { return gettid() == getpid(); }

/// A thread's state between `unlock` and `relock`.
struct Unlocked {
  PyThreadState* state = nullptr;      ///< Null while it has the GIL.
  nb::python_error* raised = nullptr;  ///< By a signal handler. Owned.
};
thread_local Unlocked this_thread_unlocked;

/// Runs the handlers of the signals that have come, and tells whether one has raised.
bool has_handler_raised() {
  const Unlocked before = this_thread_unlocked;
  if (before.raised != nullptr) return true;
  if (before.state == nullptr || !is_main_thread()) return false;
  PyEval_RestoreThread(before.state);
  this_thread_unlocked = {};
  auto* raised = PyErr_CheckSignals() != 0 ? new nb::python_error() : nullptr;
  this_thread_unlocked = {PyEval_SaveThread(), raised};
  return raised != nullptr;
}

}  // namespace

void watch_interpreter() {
  detail::set_interruption_check(has_handler_raised);
  // The parent's tasks do not run in a child.
  pthread_atfork(nullptr, nullptr, [] { exit_holds = 0; });
  const auto wait_for_tasks = nb::cpp_function([] {
    static bool was_interrupted = false;
    if (std::exchange(was_interrupted, true)) return;
    poll([] { return exit_holds <= 0; });
    was_interrupted = false;
  });
  // The first hook runs where threads are joined: before any exit handler, and in a child of
  // multiprocessing too. The second is for the tasks that are queued after that.
  try {
    nb::module_::import_("threading").attr("_register_atexit")(wait_for_tasks);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError) && !error.matches(PyExc_AttributeError)) throw;
  }
  nb::module_::import_("atexit").attr("register")(wait_for_tasks);
}

PyThreadState* unlock() { return this_thread_unlocked.state = PyEval_SaveThread(); }

void relock(PyThreadState* state) {
  nb::python_error* raised = std::exchange(this_thread_unlocked, {}).raised;
  survive_exit([&] {
    PyEval_RestoreThread(state);
    destroy_dropped(nullptr);
  });
  if (raised != nullptr) throw std::move(*std::unique_ptr<nb::python_error>(raised));
}

bool poll(const std::function<bool()>& is_done, double limit) {
  using Seconds = std::chrono::duration<double>;
  const auto start = std::chrono::steady_clock::now();
  const auto waited = [&] { return Seconds(std::chrono::steady_clock::now() - start).count(); };
  const auto poll_until = [&](double end) {
    while (!is_done()) {
      const double now = waited();
      if (!(now < end)) return false;
      // The shortest sleep takes about 50 us.
      if (now < 1e-4) {
        std::this_thread::yield();
      } else {
        // Unlike `sleep_for`, it ends however often signals come.
        usleep(static_cast<useconds_t>(1e6 * std::min({now / 16, end - now, 0.005})));
      }
    }
    return true;
  };
  while (!unlocked([&] { return poll_until(std::min(limit, waited() + 0.05)); })) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!(waited() < limit)) return false;
  }
  return true;
}

void heed_signals_until(const Event& event) {
  if (is_main_thread()) poll([&] { return event.status() != EventStatus::pending; });
}

void heed_signals_until(const Stream& stream) {
  if (!is_main_thread()) return;
  const Event end = unlocked([&] { return stream.is_idle() ? Event() : stream.record(); });
  if (end) heed_signals_until(end);
}

void heed_signals_behind_tasks(const Stream& stream) {
  if (exit_holds > 0) heed_signals_until(stream);
}

void wait_for_end(const Event& event) {
  heed_signals_until(event);
  unlocked([&] { event.wait(); });
}

void synchronize(const Stream& stream) {
  heed_signals_until(stream);
  unlocked([&] { stream.synchronize(); });
}

std::shared_ptr<void> share(std::shared_ptr<void> python_owned) {
  void* pointer = python_owned.get();
  return {pointer, [item = new Dropped{std::move(python_owned)}](void*) {
            Dropped* first = dropped.load();
            do {
              item->next = first;
            } while (!dropped.compare_exchange_weak(first, item));
            if (first == nullptr && Py_IsInitialized() != 0)
              Py_AddPendingCall(destroy_dropped, nullptr);
          }};
}

SharedObject share_object(nb::handle object) {
  return std::static_pointer_cast<nb::object>(
      share(std::make_shared<nb::object>(nb::borrow(object))));
}

std::shared_ptr<void> hold_exit() {
  ++exit_holds;
  return {nullptr, [](void*) { --exit_holds; }};
}

std::function<void()> to_host_task(SharedObject task) {
  return [task = std::move(task)] {
    if (Py_IsInitialized() == 0)
      throw Error(ErrorCode::failed, "Python exited before a host task could run");
    std::optional<std::string> failure;
    survive_exit([&] {
      const PyGILState_STATE state = PyGILState_Ensure();
      PyObject* result = PyObject_CallNoArgs(task->ptr());
      if (result == nullptr) failure = take_traceback();
      Py_XDECREF(result);
      PyGILState_Release(state);
    });
    if (failure) throw Error(ErrorCode::failed, *failure);
  };
}

}  // namespace backplane::python
