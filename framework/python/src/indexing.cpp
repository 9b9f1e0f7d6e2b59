/// NumPy's basic indexing.
#include "bindings.hpp"

namespace backplane::python {
namespace {

[[noreturn]] void bad_index(const std::string& message) { throw nb::index_error(message.c_str()); }

/// Builds the view, one part of the key at a time.
class Indexer {
 public:
  explicit Indexer(const Tensor& tensor) : tensor_(tensor), view_{tensor.dtype(), {}, {}} {}

  void add_axis() { add(1, 0); }
  void keep_axes(std::size_t count) {
    for (; count > 0; --count, ++axis_) add(tensor_.shape()[axis_], tensor_.strides()[axis_]);
  }

  void slice(const nb::slice& range) {
    const auto [start, stop, step, length] = range.compute(tensor_.shape()[axis_]);
    if (step < 0 && length > 1)
      throw nb::value_error("a view cannot step backwards: a slice's step must be positive");
    const std::int64_t stride = tensor_.strides()[axis_++];
    add(static_cast<std::int64_t>(length), length > 1 ? stride * step : stride);
    if (length > 0) first_ += start * stride;
  }

  void pick(nb::handle index) {
    if (PyBool_Check(index.ptr()) || PyIndex_Check(index.ptr()) == 0)
      bad_index(
          "an index is an integer, a slice, ... or None; to pick by a tensor, use ops.gather_rows");
    const std::int64_t given = PyNumber_AsSsize_t(index.ptr(), PyExc_IndexError);
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    const std::int64_t size = tensor_.shape()[axis_];
    if (given < -size || given >= size) {
      bad_index("index " + std::to_string(given) + " is out of range for axis " +
                std::to_string(axis_) + " of size " + std::to_string(size));
    }
    first_ += (given < 0 ? given + size : given) * tensor_.strides()[axis_++];
  }

  Tensor finish() {
    keep_axes(tensor_.rank() - axis_);
    const std::uint64_t skipped = view_.count() > 0 ? first_ * size_of(view_.dtype) : 0;
    return {tensor_.buffer(), view_, tensor_.offset() + skipped};
  }

 private:
  void add(std::int64_t size, std::int64_t stride) {
    view_.shape.push_back(size);
    view_.strides.push_back(stride);
  }

  const Tensor& tensor_;
  Layout view_;
  std::size_t axis_ = 0;    ///< The tensor's next one.
  std::int64_t first_ = 0;  ///< The elements before the view's first.
};

}  // namespace

Tensor indexed(const Tensor& tensor, nb::handle key) {
  const nb::tuple parts =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::tuple(nb::make_tuple(key));
  std::size_t ellipses = 0;
  std::size_t named = 0;
  for (const nb::handle part : parts) {
    if (!part.is_none()) ++(part.is(nb::ellipsis()) ? ellipses : named);
  }
  if (ellipses > 1) bad_index("an index can have only one ...");
  if (named > tensor.rank())
    bad_index("a tensor of rank " + std::to_string(tensor.rank()) + " cannot take " +
              std::to_string(named) + " indices");
  Indexer view(tensor);
  for (const nb::handle part : parts) {
    if (part.is_none()) {
      view.add_axis();
    } else if (part.is(nb::ellipsis())) {
      view.keep_axes(tensor.rank() - named);
    } else if (nb::isinstance<nb::slice>(part)) {
      view.slice(nb::borrow<nb::slice>(part));
    } else {
      view.pick(part);
    }
  }
  return view.finish();
}

}  // namespace backplane::python
