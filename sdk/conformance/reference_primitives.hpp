/// reduce, scan, sort and scatter as naive loops. An axis is not negative.
#pragma once

#include <backplane/primitive_ops.hpp>

#include "array.hpp"

namespace backplane::conformance::reference {

/// The result drops the axes, or all if there are none.
Array fold(ops::Reduction kind, const Array& x, const Dims& axes, DType dtype);
Array scan(ops::Reduction kind, const Array& x, int axis, DType dtype);
/// The values and the indices of the first `kept` along the axis.
std::pair<Array, Array> sort(const Array& x, int axis, bool descending, std::int64_t kept);
/// The indices and the values have one shape. An index out of range is skipped.
Array scatter(Array out, const Array& indices, const Array& values, int axis, ops::Combine combine);

}  // namespace backplane::conformance::reference
