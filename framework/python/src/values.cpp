#include "values.hpp"

#include <backplane/primitives/dtypes.hpp>

namespace backplane::python {

using primitives::all_dtypes;

std::vector<std::int64_t> to_list(const Numbers& numbers) {
  if (const auto* one = std::get_if<std::int64_t>(&numbers)) return {*one};
  return std::get<1>(numbers);
}

Dims to_dims(const Numbers& numbers) {
  if (const auto* one = std::get_if<std::int64_t>(&numbers)) return {*one};
  return Dims(std::get<1>(numbers));
}

Shape to_tuple(const Dims& dims) {
  nb::list list;
  for (const std::int64_t number : dims) list.append(number);
  return nb::borrow<Shape>(nb::tuple(list));
}

std::size_t position_of(std::string_view name, std::span<const std::string_view> names,
                        const char* what) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
  std::string message = nb::repr(nb::cast(name)).c_str() + std::string(" is no ") + what + "; use";
  for (const std::string_view& known : names)
    message.append(&known == names.data() ? " " : ", ").append(known);
  refuse(message);
}

const char* numpy_name(DType dtype) {
  constexpr std::array<const char*, all_dtypes.size()> names{
      "float16", "bfloat16", "float32", "float64", "int8",   "uint8", "int32",
      "int64",   "bool",     "int16",   "uint16",  "uint32", "uint64"};
  return names[std::ranges::find(all_dtypes, dtype) - all_dtypes.begin()];
}

// NumPy's short codes are not taken, since its "i8" has 64 bits.
DType to_dtype(const AnyDType& dtype) {
  const nb::object text =
      nb::isinstance<nb::str>(dtype.given)
          ? dtype.given
          : nb::object(nb::module_::import_("numpy").attr("dtype")(dtype.given).attr("name"));
  const std::string_view name = nb::cast<std::string_view>(text);
  std::array<std::string_view, all_dtypes.size()> names;
  for (std::size_t i = 0; i < names.size(); ++i) {
    names[i] = to_string(all_dtypes[i]);
    if (name == names[i] || name == numpy_name(all_dtypes[i])) return all_dtypes[i];
  }
  return all_dtypes[position_of(name, names, "dtype")];
}

DType to_dtype(nb::dlpack::dtype dtype) {
  for (const DType known : all_dtypes) {
    if (to_dlpack(known) == dtype) return known;
  }
  const std::string message =
      "the array's dtype (DLPack's code " + std::to_string(dtype.code) + ", of " +
      std::to_string(dtype.bits) +
      " bits) is none of f16, bf16, f32, f64, i8, u8, i32, i64, bool, i16, u16, u32, u64";
  throw nb::buffer_error(message.c_str());
}

void check_not_negated(nb::handle array) {
  if (nb::hasattr(array, "is_neg") && array.attr("is_neg")().is(Py_True))
    throw nb::buffer_error("the tensor is negated lazily; call its resolve_neg first");
}

nb::dlpack::dtype to_dlpack(DType dtype) {
  const auto value = static_cast<unsigned>(dtype);
  return {static_cast<std::uint8_t>(value >> 8), static_cast<std::uint8_t>(value & 255), 1};
}

}  // namespace backplane::python
