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

nb::object new_array(const Dims& shape, const char* dtype) {
  return nb::module_::import_("numpy").attr("empty")(to_tuple(shape), dtype);
}

nb::object download_new(const Stream& stream, const View& src) {
  const DType dtype = src.tensor.dtype();
  if (dtype == DType::bf16) {
    throw Error(ErrorCode::unsupported,
                "NumPy has no bf16: cast with ops.copy first, or download into a PyTorch tensor");
  }
  nb::object array = new_array(src.tensor.shape(), numpy_name(dtype));
  download_array(stream, array, src);
  return array;
}

void copy_memory(const Stream& stream, const View& dst, const View& src) {
  check_alike(dst.tensor.layout(), src.tensor.layout());
  if (!dst.tensor.is_dense() || !src.tensor.is_dense())
    refuse("this copy takes dense tensors; ops.copy takes any, on one device");
  unlocking (&Stream::copy)(stream, dst.to_write().memory(), src.tensor.memory());
}

View new_tensor(const Stream& stream, const Dims& shape, DType dtype) {
  return {unlocking(&Stream::empty)(stream, shape, dtype)};
}

View cast_to(const Stream& stream, const View& src, DType dtype) {
  View made = new_tensor(stream, src.tensor.shape(), dtype);
  unlocked([&] { ops::copy(stream, made.tensor, src.tensor); });
  return made;
}

/// `src` on the stream's device.
View brought_here(const Stream& stream, const View& src) {
  if (src.tensor.device() == stream.device()) return src;
  const Stream there = stream_after(src.tensor);
  const View dense = src.tensor.is_dense() ? src : cast_to(there, src, src.tensor.dtype());
  View made = new_tensor(stream, src.tensor.shape(), src.tensor.dtype());
  unlocked([&] { stream.wait(there.record()); });
  copy_memory(stream, made, dense);
  return made;
}

View as_tensor(const Stream& stream, nb::handle data, const std::optional<AnyDType>& wanted) {
  const std::optional<DType> dtype = wanted ? std::optional(to_dtype(*wanted)) : std::nullopt;
  const auto in_dtype = [&](const View& view) {
    return dtype && dtype != view.tensor.dtype() ? cast_to(stream, view, *dtype) : view;
  };
  if (nb::isinstance<View>(data)) return in_dtype(brought_here(stream, nb::cast<View>(data)));
  // NumPy has no bf16, so it cannot read such an array.
  if (nb::ndarray<nb::ro> other; !nb::isinstance<Pinned>(data) &&
                                 nb::try_cast(data, other, false) &&
                                 other.dtype() == to_dlpack(DType::bf16)) {
    const View made = new_tensor(stream, shape_of(other), DType::bf16);
    upload_array(stream, made, data);
    return in_dtype(made);
  }
  const nb::module_ numpy = nb::module_::import_("numpy");
  const DType own = dtype ? *dtype : to_dtype(AnyDType{numpy.attr("asarray")(data).attr("dtype")});
  const nb::object array =
      numpy.attr("require")(data, numpy_name(own == DType::bf16 ? DType::f32 : own), "CAE");
  const Source src = nb::cast<Source>(array);
  View made = new_tensor(stream, shape_of(src), own);
  if (own != DType::bf16) {
    upload_array(stream, made, array);
    return made;
  }
  const std::span floats(static_cast<const float*>(src.data()), src.size());
  unlocked(
      [&] { stream.upload(made.tensor, std::vector<BFloat16>(floats.begin(), floats.end())); });
  return made;
}

}  // namespace

std::string values_in_words(const Tensor& tensor) {
  const Stream stream = stream_after(tensor);
  if (tensor.dtype() != DType::bf16) return nb::str(download_new(stream, {tensor})).c_str();
  heed_signals_until(stream);
  const std::vector<BFloat16> values = unlocked([&] { return stream.download<BFloat16>(tensor); });
  const nb::object array = new_array(tensor.shape(), "float32");
  std::ranges::transform(values, static_cast<float*>(nb::cast<Destination>(array).data()),
                         [](BFloat16 value) { return static_cast<float>(value); });
  return nb::str(array).c_str();
}

void bind_transfers(nb::class_<Stream>& stream) {
  stream
      .def("asarray", as_tensor, "data"_a, "dtype"_a = nb::none(),
           "A tensor with the values of an array, a list or a number. Its dtype is what "
           "numpy.asarray would give. A tensor of this device and dtype is not copied.")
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
