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

/// Paths, and what a plugin says, need not be UTF-8.
inline nb::str to_str(std::string_view text) {
  return nb::str(nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "backslashreplace"));
}
template <class T>
auto text_of(std::string T::*member) {
  return [member](const T& self) { return to_str(self.*member); };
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

  /// Call it after a transfer has been queued, or recorded in a graph.
  void note_transfer(const Stream& stream);
  /// Raises if one of them failed.
  void wait_for_transfers();

  Layout layout;
  HostBuffer buffer;
  std::vector<std::pair<Stream, Event>> last_transfers;
  std::vector<Stream> replayers;  ///< Nothing marks where a graph's transfers end.
};

/// An op's first argument.
using On = std::variant<const Stream*, ops::Query*>;
inline ops::Target target_of(const On& on) {
  return std::visit([](auto* given) { return ops::Target(*given); }, on);
}

/// The stream for the tensors that a call makes. A query runs nothing, so it has no results.
inline const Stream& stream_for_results(const On& on) {
  if (const auto* stream = std::get_if<const Stream*>(&on)) return **stream;
  throw nb::type_error("a Query makes no output: give one, or use ops.route_of");
}

/// Whether this thread is recording a graph there.
bool is_recording(const Stream& stream);
/// False in a host task, and while this thread records any graph.
bool may_wait_here();

/// A stream of the tensor's device, whose next work comes after all that uses the tensor.
Stream stream_after(const Tensor& tensor);
/// What `print` shows of a tensor's values. It waits for them.
std::string values_in_words(const Tensor& tensor);
/// NumPy's basic indexing, as a view.
Tensor indexed(const Tensor& tensor, nb::handle key);

void bind_registry(nb::module_& module);
void bind_device(nb::module_& module);
nb::class_<Stream> bind_stream(nb::module_& module);
void bind_graphs(nb::module_& module, nb::class_<Stream>& stream);
void bind_transfers(nb::class_<Stream>& stream);
std::pair<nb::class_<View>, nb::class_<Pinned>> bind_tensors(nb::module_& module);
void bind_dlpack(nb::class_<Stream>& stream, nb::class_<View>& tensor, nb::class_<Pinned>& pinned);
void bind_ops(nb::module_& module);
void bind_programs(nb::module_& module, nb::module_& operations);
void bind_standard_ops(nb::module_& module);

/// Python objects that hold one handle are equal.
template <class H>
void bind_equality(nb::class_<H>& type, std::size_t (*hash)(const H&)) {
  type.def(
      "__eq__", [](const H& a, const H& b) { return a == b; }, nb::is_operator(),
      nb::sig("def __eq__(self, other: object, /) -> bool"));
  type.def("__hash__", hash);
}

}  // namespace backplane::python
