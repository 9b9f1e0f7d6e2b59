#include "views.hpp"

#include <algorithm>

#include "buffer.hpp"

namespace backplane::ggml {
namespace {

struct Storage {
  ggml_type type;
  DType dtype;
  std::optional<BlockFormat> format;
};

constexpr Storage storages[] = {{GGML_TYPE_F32, DType::f32, BlockFormat::none},
                                {GGML_TYPE_F16, DType::f16, BlockFormat::none},
                                {GGML_TYPE_BF16, DType::bf16, BlockFormat::none},
                                {GGML_TYPE_I32, DType::i32, {}},
                                {GGML_TYPE_I64, DType::i64, {}},
                                {GGML_TYPE_Q4_0, DType::u8, BlockFormat::q4_0},
                                {GGML_TYPE_Q4_1, DType::u8, BlockFormat::q4_1},
                                {GGML_TYPE_Q5_0, DType::u8, BlockFormat::q5_0},
                                {GGML_TYPE_Q5_1, DType::u8, BlockFormat::q5_1},
                                {GGML_TYPE_Q8_0, DType::u8, BlockFormat::q8_0},
                                {GGML_TYPE_Q4_K, DType::u8, BlockFormat::q4_k},
                                {GGML_TYPE_Q5_K, DType::u8, BlockFormat::q5_k},
                                {GGML_TYPE_Q6_K, DType::u8, BlockFormat::q6_k}};

const Storage* storage_of(const ggml_tensor* tensor) {
  const auto* found = std::ranges::find(storages, tensor->type, &Storage::type);
  return found != std::end(storages) ? found : nullptr;
}

}  // namespace

std::optional<BlockFormat> format_of(const ggml_tensor* tensor) {
  const Storage* storage = storage_of(tensor);
  return storage != nullptr ? storage->format : std::nullopt;
}

bool has_view(const ggml_tensor* tensor) {
  const Storage* storage = storage_of(tensor);
  if (storage == nullptr) return false;
  if (has_blocks(tensor)) {
    return tensor->nb[0] == ggml_type_size(tensor->type) &&
           tensor->ne[0] % ggml_blck_size(tensor->type) == 0;
  }
  const auto is_whole = [&](std::size_t bytes) { return bytes % size_of(storage->dtype) == 0; };
  return is_whole(tensor->view_offs) && std::ranges::all_of(tensor->nb, is_whole);
}

Tensor view(const ggml_tensor* tensor) {
  if (tensor == nullptr) return {};
  if (!has_view(tensor)) throw Error(ErrorCode::unsupported, "a tensor has an unknown type");
  Layout layout{storage_of(tensor)->dtype, {}, {}};
  for (std::size_t axis = GGML_MAX_DIMS; axis-- > 0;) {
    layout.shape.push_back(tensor->ne[axis]);
    layout.strides.push_back(static_cast<std::int64_t>(tensor->nb[axis] / size_of(layout.dtype)));
  }
  if (has_blocks(tensor)) {
    layout.shape[3] = static_cast<std::int64_t>(ggml_row_size(tensor->type, tensor->ne[0]));
    layout.strides[3] = 1;
  }
  const Place place = place_of(tensor);
  return {place.buffer, layout, place.offset};
}

bool overlap(const ggml_tensor* a, const ggml_tensor* b) {
  const auto start = [](const ggml_tensor* x) { return reinterpret_cast<std::uintptr_t>(x->data); };
  return start(a) < start(b) + ggml_nbytes(b) && start(b) < start(a) + ggml_nbytes(a);
}

Tensor split_axis(const Tensor& x, std::size_t axis, std::int64_t outer) {
  Dims shape;
  for (std::size_t i = 0; i < x.rank(); ++i) {
    if (i == axis) shape.push_back(outer);
    shape.push_back(x.shape()[i] / (i == axis ? outer : 1));
  }
  return x.reshape(shape);
}

void tile(Tensor& small, std::initializer_list<Tensor*> others, std::size_t axes) {
  for (std::size_t axis = axes; axis-- > 0;) {
    const std::int64_t size = small.shape()[axis];
    const std::int64_t repeats = (*others.begin())->shape()[axis] / size;
    if (size == 1 || repeats == 1) continue;
    small = split_axis(small, axis, 1);
    for (Tensor* other : others) *other = split_axis(*other, axis, repeats);
  }
}

}  // namespace backplane::ggml
