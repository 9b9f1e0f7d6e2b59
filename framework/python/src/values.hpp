/// Shapes, dtypes and numbers, as Python spells them.
#pragma once

#include <nanobind/ndarray.h>

#include "bindings.hpp"

namespace backplane::python {

/// One number stands for a list of one.
using Numbers = std::variant<std::int64_t, std::vector<std::int64_t>>;
using Shape = nb::typed<nb::tuple, int, nb::ellipsis>;

std::vector<std::int64_t> to_list(const Numbers& numbers);
Dims to_dims(const Numbers& numbers);
Shape to_tuple(const Dims& dims);

/// The position of `name` among `names`. `what` is for the error.
std::size_t position_of(std::string_view name, std::span<const std::string_view> names,
                        const char* what);

/// A dtype's name here or in NumPy, or whatever else `numpy.dtype` takes but a string.
struct AnyDType {
  nb::object given;
};
DType to_dtype(const AnyDType& dtype);
/// Such as "float32".
const char* numpy_name(DType dtype);
/// Throws `BufferError` for one that Backplane does not have.
DType to_dtype(nb::dlpack::dtype dtype);
nb::dlpack::dtype to_dlpack(DType dtype);

/// PyTorch exports such a view without its sign. Throws `BufferError`.
void check_not_negated(nb::handle array);

template <class Array>
Dims shape_of(const Array& array) {
  return Dims(std::span(array.shape_ptr(), array.ndim()));
}

/// An int stays exact, and any other real number becomes an f64.
struct Number {
  /// Calls `use` with the number, as a bool, an int64, a uint64 or a double.
  template <class Use>
  auto visit(const Use& use) const {
    if (is_bool) return use(scalar.as<bool>());
    if (scalar.raw().type == BP_SCALAR_F64) return use(scalar.as<double>());
    return scalar.raw().type == BP_SCALAR_I64 ? use(scalar.as<std::int64_t>())
                                              : use(scalar.as<std::uint64_t>());
  }

  ops::Scalar scalar{0};
  bool is_bool = false;
};

/// A sequence that is not a `Tensor`, which would otherwise pass for the list of its rows.
template <class T>
struct Several : std::vector<T> {};

}  // namespace backplane::python

template <class T>
struct nanobind::detail::type_caster<backplane::python::Several<T>>
    : list_caster<backplane::python::Several<T>, T> {
  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    return !isinstance<backplane::python::View>(source) &&
           list_caster<backplane::python::Several<T>, T>::from_python(source, flags, cleanup);
  }
};

template <>
struct nanobind::detail::type_caster<backplane::python::AnyDType> {
  NB_TYPE_CASTER(backplane::python::AnyDType, const_name("numpy.typing.DTypeLike"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.given = borrow(source);
    return !source.is_none();
  }
};

template <>
struct nanobind::detail::type_caster<backplane::python::Number> {
  NB_TYPE_CASTER(backplane::python::Number, const_name("float"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.is_bool =
        PyBool_Check(source.ptr()) ||
        (!PyFloat_Check(source.ptr()) && !PyLong_Check(source.ptr()) && is_numpys_bool(source));
    return (PyIndex_Check(source.ptr()) != 0 &&
            (take<std::int64_t>(source) || take<std::uint64_t>(source))) ||
           take<double>(source);
  }

  /// It is no subclass of Python's.
  static bool is_numpys_bool(handle source) noexcept {
    const object kind = getattr(getattr(source, "dtype", none()), "kind", none());
    return PyUnicode_Check(kind.ptr()) && PyUnicode_CompareWithASCIIString(kind.ptr(), "b") == 0;
  }

  template <class T>
  bool take(handle source) noexcept {
    T number{};
    if (!try_cast(source, number)) return false;
    value.scalar = number;
    return true;
  }
};
