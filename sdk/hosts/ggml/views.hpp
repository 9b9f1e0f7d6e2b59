/// ggml's tensors as Backplane's. ggml counts axes from the innermost, and strides in bytes.
#pragma once

#include <ggml.h>

#include <backplane/backplane.hpp>
#include <cstring>

namespace backplane::ggml {

/// Of a tensor of floats, or of blocks that Backplane reads.
std::optional<BlockFormat> format_of(const ggml_tensor* tensor);
inline bool has_floats(const ggml_tensor* tensor) { return format_of(tensor) == BlockFormat::none; }
inline bool has_blocks(const ggml_tensor* tensor) { return format_of(tensor) > BlockFormat::none; }
/// Whether `view` takes it. The tensor need have no memory.
bool has_view(const ggml_tensor* tensor);

/// It has four axes. A quantised row is bytes. Null gives no tensor.
Tensor view(const ggml_tensor* tensor);

/// Whether two tensors may share memory.
bool overlap(const ggml_tensor* a, const ggml_tensor* b);

/// `x` with `axis` as two, of which the first has that size.
Tensor split_axis(const Tensor& x, std::size_t axis, std::int64_t outer);
/// Where `small` has a size that divides that of the others, ggml repeats it as a whole. This
/// splits those of the first `axes` axes, so that it broadcasts by NumPy's rules.
void tile(Tensor& small, std::initializer_list<Tensor*> others, std::size_t axes = 4);

/// One of the 32-bit parameters of a node's op.
template <class T>
T parameter(const ggml_tensor* node, std::size_t index) {
  return std::bit_cast<T>(node->op_params[index]);
}

}  // namespace backplane::ggml
