/// Streams, events and trace ranges.
#include "interpreter.hpp"
#include "values.hpp"

namespace backplane::python {
namespace {

void bind_event(nb::module_& module) {
  nb::class_<Event>(module, "Event", "A point in a stream.")
      .def_prop_ro(
          "status",
          [](const Event& self) {
            const EventStatus status = unlocking(&Event::status)(self);
            if (status == EventStatus::pending) return "pending";
            return status == EventStatus::done ? "done" : "failed";
          },
          "pending, done or failed. It does not block.")
      .def_prop_ro(
          "error", [](const Event& self) { return to_str(unlocking(&Event::error)(self)); },
          "Why it failed; else empty.")
      .def("wait", wait_for_end, "Waits for the work before it, and raises if that failed.")
      .def(
          "wait_for",
          [](const Event& self, double seconds) {
            if (!poll([&] { return self.status() != EventStatus::pending; }, seconds)) return false;
            unlocked([&] { self.wait(); });
            return true;
          },
          "seconds"_a, "The same, but gives False if it is still pending after that time.")
      .def(
          "seconds_since",
          [](const Event& self, const Event& start) {
            heed_signals_until(start);
            heed_signals_until(self);
            return unlocking(&Event::seconds_since)(self, start);
          },
          "start"_a, "The device's time between two events that were recorded with timing.");
}

struct Range {
  Stream stream;
  std::string name;
  std::unique_ptr<TraceRange> open{};
};

void bind_range(nb::module_& module) {
  nb::class_<Range>(module, "TraceRange", "Names the work that a `with` block queues, in a trace.")
      .def(nb::init<Stream, std::string>(), "stream"_a, "name"_a)
      .def("__enter__",
           [](Range& self) {
             if (self.open) refuse("the range is open already");
             self.open =
                 unlocked([&] { return std::make_unique<TraceRange>(self.stream, self.name); });
           })
      .def(
          "__exit__",
          [](Range& self, const nb::args& /*exception*/) {
            auto ending = std::move(self.open);
            unlocked([&] { ending.reset(); });
          },
          nb::sig("def __exit__(self, *exception: object) -> None"));
}

}  // namespace

nb::class_<Stream> bind_stream(nb::module_& module) {
  bind_event(module);
  bind_range(module);

  nb::class_<Stream> stream(module, "Stream", "Work on one device, run in order.");
  stream.def_prop_ro("device", &Stream::device)
      .def(
          "empty",
          [](const Stream& self, const Numbers& shape, const AnyDType& dtype) {
            return View{unlocking(&Stream::empty)(self, to_dims(shape), to_dtype(dtype))};
          },
          "shape"_a, "dtype"_a = "f32", "An uninitialised dense tensor.")
      .def(
          "constant",
          [](const Stream& self, const View& view) {
            return View{unlocking(&Stream::constant)(self, view.tensor), true};
          },
          "tensor"_a, "A view that promises no more changes, so that a backend may repack it.")
      .def(
          "record",
          [](const Stream& self, bool timing) {
            return unlocking(&Stream::record)(self, timing ? Timing::on : Timing::off);
          },
          nb::kw_only(), "timing"_a = false, "Marks the end of the work queued so far.")
      .def("wait", unlocking(&Stream::wait), "event"_a,
           "Makes later work wait for `event`. The host goes on.")

      .def("synchronize", synchronize,
           "Waits for the work so far, and raises if some of it failed.")
      .def("is_idle", unlocking(&Stream::is_idle))

      .def("__repr__", [](const Stream& self) { return "<Stream on " + self.device().id() + ">"; });
  bind_equality<Stream>(
      stream, [](const Stream& self) { return std::hash<std::string>()(self.device().id()); });
  return stream;
}

}  // namespace backplane::python
