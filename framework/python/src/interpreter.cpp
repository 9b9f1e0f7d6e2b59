#include "interpreter.hpp"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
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
std::atomic<bool> has_exited{false};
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

bool is_main_thread() { return gettid() == getpid(); }

}  // namespace

void watch_interpreter() {
  // The parent's tasks do not run in a child.
  pthread_atfork(nullptr, nullptr, [] { exit_holds = 0; });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    const std::shared_ptr<void> at_end(nullptr, [](void*) { has_exited = true; });
    poll([] { return exit_holds <= 0; });
  }));
}

void relock(PyThreadState* state) {
  survive_exit([&] {
    PyEval_RestoreThread(state);
    destroy_dropped(nullptr);
  });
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
        std::this_thread::sleep_for(Seconds(std::min({now / 16, end - now, 0.005})));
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

std::shared_ptr<void> share(std::shared_ptr<void> python_owned) {
  void* pointer = python_owned.get();
  return {pointer, [item = new Dropped{std::move(python_owned)}](void*) {
            Dropped* first = dropped.load();
            do {
              item->next = first;
            } while (!dropped.compare_exchange_weak(first, item));
            if (first == nullptr && !has_exited) Py_AddPendingCall(destroy_dropped, nullptr);
          }};
}

std::shared_ptr<void> hold_exit() {
  ++exit_holds;
  return {nullptr, [](void*) { --exit_holds; }};
}

std::function<void()> to_host_task(nb::object task) {
  return [shared = share(std::make_shared<nb::object>(std::move(task)))] {
    if (has_exited) throw Error(ErrorCode::failed, "Python exited before a host task could run");
    std::optional<std::string> failure;
    survive_exit([&] {
      const PyGILState_STATE state = PyGILState_Ensure();
      PyObject* result = PyObject_CallNoArgs(static_cast<nb::object*>(shared.get())->ptr());
      if (result == nullptr) failure = nb::python_error().what();
      Py_XDECREF(result);
      PyGILState_Release(state);
    });
    if (failure) throw Error(ErrorCode::failed, *failure);
  };
}

}  // namespace backplane::python
