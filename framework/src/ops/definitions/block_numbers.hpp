#pragma once

#include <backplane/block_format.hpp>
#include <backplane/program.hpp>

namespace backplane::detail {

/// A part of a program: number `column` of a row in that format. `element` loads one of the row's
/// elements.
Value number_in_row(BlockFormat format, const Value& column,
                    const std::function<Value(const Value& offset)>& element);

}  // namespace backplane::detail
