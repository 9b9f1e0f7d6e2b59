/// Tensors with their views, and pinned host arrays.
#include "interpreter.hpp"
#include "values.hpp"

namespace backplane::python {
namespace {

std::string describe(const Layout& layout) {
  return std::string(to_string(layout.dtype)) + to_string(layout.shape);
}

template <Tensor (Tensor::*make)(const Dims&) const>
View view_by(const View& self, const Numbers& numbers) {
  return {(self.tensor.*make)(to_dims(numbers)), self.read_only};
}

/// The same, for numbers that are given one by one.
template <Tensor (Tensor::*make)(const Dims&) const>
View view_by_each(const View& self, const nb::args& numbers) {
  std::vector<std::int64_t> list;
  if (!nb::try_cast(numbers, list)) throw nb::next_overload();
  return view_by<make>(self, list);
}

View with_axes_reversed(const View& self) {
  Dims axes;
  for (auto axis = std::ssize(self.tensor.shape()); axis-- > 0;) axes.push_back(axis);
  return {self.tensor.permute(axes), self.read_only};
}

std::int64_t row_count(const View& self) {
  if (self.tensor.rank() == 0) throw nb::type_error("a tensor of rank 0 has no length");
  return self.tensor.shape()[0];
}

std::string heading_of(const Tensor& tensor) {
  return "<Tensor " + describe(tensor.layout()) + " on " + tensor.device().id() + ">";
}

std::string with_values(const View& self) {
  const std::string heading = heading_of(self.tensor);
  return may_wait_here() ? values_in_words(self.tensor) + "\n" + heading : heading;
}

}  // namespace

Pinned::Pinned(const Device& device, const Dims& shape, DType dtype) {
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t size : shape) {
    if (size < 0) refuse("the shape " + to_string(shape) + " has a negative size");
    if (size > 0 && __builtin_mul_overflow(bytes, size, &bytes))
      refuse("the size of the shape " + to_string(shape) + " does not fit in 64 bits");
  }
  layout = {dtype, shape, dense_strides(shape)};
  buffer = unlocking(&Device::allocate_host)(device, layout.extent());
}

void Pinned::note_transfer(const Stream& stream) {
  if (is_recording(stream)) {
    if (std::count(replayers.begin(), replayers.end(), stream) == 0) replayers.push_back(stream);
    return;
  }
  const Event end = unlocked([&] { return stream.record(); });
  std::erase_if(last_transfers, [&](const auto& transfer) { return transfer.first == stream; });
  last_transfers.emplace_back(stream, end);
}

// Both loops are over copies, since other threads run during a wait.
void Pinned::wait_for_transfers() {
  for (const auto& transfer : std::vector(last_transfers)) {
    heed_signals_until(transfer.second);
    std::exception_ptr failure;
    try {
      unlocked([&] { transfer.second.wait(); });
    } catch (const Error&) {
      if (transfer.second.status() == EventStatus::pending) throw;
      failure = std::current_exception();
    }
    std::erase(last_transfers, transfer);
    if (failure) std::rethrow_exception(failure);
  }
  for (const Stream& stream : std::vector(replayers)) synchronize(stream);
}

std::pair<nb::class_<View>, nb::class_<Pinned>> bind_tensors(nb::module_& module) {
  nb::class_<View> tensor(module, "Tensor", "A strided view of device memory. No view copies.");
  tensor.def_prop_ro("device", [](const View& self) { return self.tensor.device(); })
      .def_prop_ro("dtype", [](const View& self) { return to_string(self.tensor.dtype()); })
      .def_prop_ro("shape", [](const View& self) { return to_tuple(self.tensor.shape()); })
      .def_prop_ro(
          "strides", [](const View& self) { return to_tuple(self.tensor.strides()); },
          "In elements.")
      .def_prop_ro("rank", [](const View& self) { return self.tensor.rank(); })
      .def_prop_ro("count", [](const View& self) { return self.tensor.count(); })
      .def_prop_ro("is_dense", [](const View& self) { return self.tensor.is_dense(); })
      .def_ro("read_only", &View::read_only)
      .def(
          "slice",
          [](const View& self, int axis, std::int64_t begin, std::int64_t end, std::int64_t step) {
            return View{self.tensor.slice(axis, begin, end, step), self.read_only};
          },
          "axis"_a, "begin"_a, "end"_a, "step"_a = 1, "Bounds outside the axis are an error.")
      .def(
          "transpose",
          [](const View& self, int first, int second) {
            return View{self.tensor.transpose(first, second), self.read_only};
          },
          "first"_a = -2, "second"_a = -1, "Swaps two axes.")
      .def_prop_ro("T", with_axes_reversed, "The view with its axes in reverse order.")
      .def("permute", view_by<&Tensor::permute>, "axes"_a)
      .def("permute", view_by_each<&Tensor::permute>,
           nb::sig("def permute(self, *axes: int) -> Tensor"))
      .def("reshape", view_by<&Tensor::reshape>, "shape"_a, "One size may be -1.")
      .def("reshape", view_by_each<&Tensor::reshape>,
           nb::sig("def reshape(self, *shape: int) -> Tensor"))
      .def("broadcast", view_by<&Tensor::broadcast>, "shape"_a)
      .def(
          "__getitem__",
          [](const View& self, nb::handle key) {
            return View{indexed(self.tensor, key), self.read_only};
          },
          nb::arg().none(), "Takes integers, slices whose step is positive, ... and None.")
      .def("__len__", row_count)
      .def(
          "__iter__",
          [](nb::pointer_and_handle<View> self) {
            const nb::module_ builtins = nb::module_::import_("builtins");
            return builtins.attr("map")(self.h.attr("__getitem__"),
                                        builtins.attr("range")(row_count(*self.p)));
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"))
      .def(
          "__bool__", [](const View& /*self*/) { return true; },
          "True, whatever its length and its values.")
      .def("__repr__", [](const View& self) { return heading_of(self.tensor); })
      .def("__str__", with_values,
           "Waits for the values, unless it is in a host task or a graph's body.");

  nb::class_<Pinned> pinned(module, "HostBuffer",
                            "A dense host array that its device's streams copy asynchronously.");
  pinned.def_prop_ro("dtype", [](const Pinned& self) { return to_string(self.layout.dtype); })
      .def_prop_ro("shape", [](const Pinned& self) { return to_tuple(self.layout.shape); })
      .def("__repr__",
           [](const Pinned& self) { return "<HostBuffer " + describe(self.layout) + ">"; });
  return {tensor, pinned};
}

}  // namespace backplane::python
