/// Copies to, from and between devices.
#include <backplane/primitives/dtypes.hpp>

#include "interpreter.hpp"
#include "values.hpp"

namespace backplane::python {
namespace {

using Source = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Destination = nb::ndarray<nb::c_contig, nb::device::cpu>;

void check_alike(DType dst_dtype, const Dims& dst_shape, DType src_dtype, const Dims& src_shape) {
  if (dst_dtype == src_dtype && dst_shape == src_shape) return;
  refuse("cannot copy " + std::string(to_string(src_dtype)) + to_string(src_shape) + " into " +
         std::string(to_string(dst_dtype)) + to_string(dst_shape) +
         ": a transfer neither casts nor reshapes");
}

void check_alike(const Layout& dst, const Layout& src) {
  check_alike(dst.dtype, dst.shape, src.dtype, src.shape);
}

/// Calls `use`, without the GIL, with the array's elements as a span of their own type.
template <class Array, class Use>
void with_elements(const Array& array, DType dtype, const Use& use) {
  primitives::with_type(dtype, [&]<class T>(T /*example*/) {
    using Element = std::conditional_t<Array::ReadOnly, const T, T>;
    unlocked([&] { use(std::span(static_cast<Element*>(array.data()), array.size())); });
  });
}

void upload_array(const Stream& stream, const View& dst, nb::handle array) {
  check_not_negated(array);
  Source src;
  if (!nb::try_cast(array, src)) {
    throw nb::type_error(
        "upload takes an array in host memory, such as NumPy's, of aligned numbers in this "
        "machine's byte order");
  }
  const Tensor& tensor = dst.to_write();
  check_alike(tensor.dtype(), tensor.shape(), to_dtype(src.dtype()), shape_of(src));
  with_elements(src, tensor.dtype(), [&](auto elements) { stream.upload(tensor, elements); });
}

void download_array(const Stream& stream, nb::handle array, const View& src) {
  check_not_negated(array);
  Destination dst;
  if (!nb::try_cast(array, dst, false)) {
    throw nb::type_error(
        "download fills an array in host memory that is writable, C-contiguous, and in this "
        "machine's byte order");
  }
  const Tensor& tensor = src.tensor;
  check_alike(to_dtype(dst.dtype()), shape_of(dst), tensor.dtype(), tensor.shape());
  heed_signals_until(stream);
  with_elements(dst, tensor.dtype(), [&](auto elements) { stream.download(elements, tensor); });
}

nb::object download_new(const Stream& stream, const View& src) {
  const DType dtype = src.tensor.dtype();
  if (dtype == DType::bf16) {
    throw Error(ErrorCode::unsupported,
                "NumPy has no bf16: cast with ops.copy first, or download into a PyTorch tensor");
  }
  const std::string code =
      dtype == DType::boolean ? "?" : to_string(dtype)[0] + std::to_string(size_of(dtype));
  nb::object array =
      nb::module_::import_("numpy").attr("empty")(to_tuple(src.tensor.shape()), code);
  download_array(stream, array, src);
  return array;
}

void copy_memory(const Stream& stream, const View& dst, const View& src) {
  check_alike(dst.tensor.layout(), src.tensor.layout());
  if (!dst.tensor.is_dense() || !src.tensor.is_dense())
    refuse("this copy takes dense tensors; ops.copy takes any, on one device");
  unlocking (&Stream::copy)(stream, dst.to_write().memory(), src.tensor.memory());
}

}  // namespace

void bind_transfers(nb::class_<Stream>& stream) {
  stream
      .def(
          "upload",
          [](const Stream& self, const View& dst, Pinned& src) {
            check_alike(dst.tensor.layout(), src.layout);
            unlocked([&] { self.upload(dst.to_write(), src.buffer); });
            src.note_transfer(self);
          },
          "dst"_a, "src"_a, "Queues a copy from pinned memory, and returns at once.")
      .def("upload", upload_array, "dst"_a, "src"_a,

           "Copies any host array of the same shape and dtype, which may then be reused.")
      .def("download", download_new, "src"_a,
           nb::sig("def download(self, src: Tensor) -> numpy.typing.NDArray[typing.Any]"),
           "Waits, and gives a new NumPy array.")
      .def(
          "download",
          [](const Stream& self, Pinned& dst, const View& src) {
            check_alike(dst.layout, src.tensor.layout());
            unlocked([&] { self.download(dst.buffer, src.tensor); });
            dst.note_transfer(self);
          },
          "dst"_a, "src"_a, "Queues a copy to pinned memory, and returns at once.")
      .def("download", download_array, "dst"_a, "src"_a,

           "Copies into a dense, writable host array, and waits until it is there.")
      .def("copy", copy_memory, "dst"_a, "src"_a,
           "Copies a dense tensor. One side may be on another device, of any backend.");
}

}  // namespace backplane::python
