#pragma once

#include "operands.hpp"

namespace torch_backplane {

// On the current device, without a trip through the dispatcher.
Tensor empty(at::IntArrayRef sizes, at::ScalarType dtype,
             std::optional<at::MemoryFormat> format = std::nullopt);
Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype);

}  // namespace torch_backplane
