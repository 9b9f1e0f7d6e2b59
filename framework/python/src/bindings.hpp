/// The parts of the module, and the types that they share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <backplane/backplane.hpp>

namespace backplane::python {

namespace nb = nanobind;
using namespace nb::literals;

[[noreturn]] inline void refuse(const std::string& message) {
  throw Error(ErrorCode::invalid_argument, message);
}

/// Python's `Tensor`. Memory that comes through DLPack may be read-only without being constant.
struct View {
  const Tensor& to_write() const {
    if (read_only) refuse("the tensor is read-only: it is a constant, or came from such an array");
    return tensor;
  }

  Tensor tensor;
  bool read_only = false;
};

/// Python's `HostBuffer`, which is a dense array.
struct Pinned {
  Pinned(const Device& device, const Dims& shape, DType dtype);

  Layout layout;
  HostBuffer buffer;
};

void bind_registry(nb::module_& module);
void bind_device(nb::module_& module);
nb::class_<Stream> bind_stream(nb::module_& module);
void bind_transfers(nb::class_<Stream>& stream);
std::pair<nb::class_<View>, nb::class_<Pinned>> bind_tensors(nb::module_& module);
void bind_dlpack(nb::class_<Stream>& stream, nb::class_<View>& tensor, nb::class_<Pinned>& pinned);
void bind_ops(nb::module_& module);

/// Python objects that hold one handle are equal.
template <class H>
void bind_equality(nb::class_<H>& type, std::size_t (*hash)(const H&)) {
  type.def(
      "__eq__", [](const H& a, const H& b) { return a == b; }, nb::is_operator(),
      nb::sig("def __eq__(self, other: object, /) -> bool"));
  type.def("__hash__", hash);
}

}  // namespace backplane::python
