/// Graphs and host tasks, which keep Python objects alive.
#include "interpreter.hpp"

namespace backplane::python {
namespace {

using Task = nb::typed<nb::callable, nb::object()>;

struct Recorded {
  Stream stream;
  Graph graph;
  /// Its tasks, and the graphs with tasks that it replays. The garbage collector takes them to be
  /// this object's, so a replay keeps this object alive until it has ended.
  std::vector<SharedObject> owned{};
};

thread_local std::vector<Recorded*> recordings;
thread_local bool is_in_task = false;

Recorded* recording_on(const Stream& stream) {
  for (Recorded* recording : recordings) {
    if (recording->stream == stream) return recording;
  }
  return nullptr;
}

void enqueue(const Stream& stream, const Task& task) {
  const SharedObject shared = share_object(task);
  Recorded* recording = recording_on(stream);
  if (recording != nullptr) recording->owned.push_back(shared);
  auto call = [run = to_host_task(shared), hold = recording != nullptr ? nullptr : hold_exit()] {
    is_in_task = true;  // For good: a stream's thread runs Python code for nothing else.
    run();
  };
  unlocked([&] { stream.enqueue(std::move(call)); });
}

Recorded record_graph(const Stream& stream, const Task& body) {
  Recorded made{stream, {}};
  recordings.push_back(&made);
  const std::shared_ptr<void> at_end(nullptr, [](void*) { recordings.pop_back(); });
  made.graph = stream.record_graph([&] { body(); });
  return made;
}

void replay(nb::pointer_and_handle<Recorded> self) {
  unlocked([&] { self.p->graph.replay(); });
  if (self.p->owned.empty()) return;
  const SharedObject kept = share_object(self.h);
  if (Recorded* outer = recording_on(self.p->stream)) return outer->owned.push_back(kept);
  unlocked([&] { self.p->stream.enqueue([kept, hold = hold_exit()] {}); });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  for (const SharedObject& object : nb::inst_ptr<Recorded>(self)->owned) Py_VISIT(object->ptr());
  return 0;
}

int clear(PyObject* self) {
  if (!nb::inst_ready(self)) return 0;
  for (const SharedObject& object : nb::inst_ptr<Recorded>(self)->owned) *object = nb::none();
  return 0;
}

}  // namespace

bool is_recording(const Stream& stream) { return recording_on(stream) != nullptr; }
bool may_wait_here() { return recordings.empty() && !is_in_task; }

void bind_graphs(nb::module_& module, nb::class_<Stream>& stream) {
  static const PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                      {Py_tp_clear, reinterpret_cast<void*>(clear)},
                                      {0, nullptr}};
  nb::class_<Recorded>(module, "Graph", "Recorded work. It keeps its memory alive.",
                       nb::type_slots(slots))
      .def("replay", replay, "Queues the work on the stream that recorded it.");
  stream
      .def("enqueue", enqueue, "task"_a,
           "Calls `task` on the stream's thread, in order. If it raises, the stream fails.")
      .def("record_graph", record_graph, "body"_a,
           "Calls `body`, and notes what it queues here in place of running it.");
}

}  // namespace backplane::python
