#include "operands.hpp"

#include <ATen/EmptyTensor.h>

#include "memory.hpp"

namespace torch_backplane {
namespace {

/// The views and numbers of a program's inputs.
class Inputs {
 public:
  explicit Inputs(Operands operands) {
    views_.reserve(operands.size());
    for (const Operand& operand : operands) {
      const auto* number = std::get_if<at::Scalar>(&operand.value);
      if (number == nullptr) {
        inputs_.emplace_back(views_.emplace_back(view(std::get<Tensor>(operand.value))));
      } else if (number->isBoolean()) {
        inputs_.emplace_back(number->toBool());
      } else if (number->isFloatingPoint()) {
        inputs_.emplace_back(number->toDouble());
      } else if (number->type() == at::kUInt64) {
        inputs_.emplace_back(number->toUInt64());
      } else {
        inputs_.emplace_back(number->toLong());
      }
    }
  }

  ops::List<ops::Input> list() const { return {inputs_.data(), inputs_.size()}; }

 private:
  c10::SmallVector<bp::Tensor, 4> views_;
  c10::SmallVector<ops::Input, 6> inputs_;
};

}  // namespace

std::optional<bp::DType> known_dtype(at::ScalarType type) {
  switch (type) {
    case at::kFloat: return bp::DType::f32;
    case at::kDouble: return bp::DType::f64;
    case at::kHalf: return bp::DType::f16;
    case at::kBFloat16: return bp::DType::bf16;
    case at::kBool: return bp::DType::boolean;
    case at::kChar: return bp::DType::i8;
    case at::kShort: return bp::DType::i16;
    case at::kInt: return bp::DType::i32;
    case at::kLong: return bp::DType::i64;
    case at::kByte: return bp::DType::u8;
    case at::kUInt16: return bp::DType::u16;
    case at::kUInt32: return bp::DType::u32;
    case at::kUInt64: return bp::DType::u64;
    default: return std::nullopt;
  }
}

bp::DType dtype_of(at::ScalarType type) {
  const std::optional<bp::DType> dtype = known_dtype(type);
  if (!dtype) throw Declined();
  return *dtype;
}

bp::Dims dims(at::IntArrayRef values) {
  if (values.size() > bp::max_rank) throw Declined();
  return bp::Dims(std::span(values.data(), values.size()));
}

bp::Tensor view(const Tensor& x) {
  if (!x.defined()) return {};
  const bp::Layout layout{dtype_of(x.scalar_type()), dims(x.sizes()), dims(x.strides())};
  if (x.numel() == 0) return current_stream(x.device().index()).empty(layout.shape, layout.dtype);
  const Place place = place_of(x.const_data_ptr());
  return {place.buffer, layout, place.offset};
}

Tensor apart_from(const Tensor& out, const Tensor& x, bool may_be_same) {
  if (!x.is_alias_of(out) || x.numel() == 0 || out.numel() == 0) return x;
  const auto start = [](const Tensor& t) { return static_cast<const char*>(t.const_data_ptr()); };
  const auto end = [&](const Tensor& t) {
    return start(t) + at::detail::computeStorageNbytes(t.sizes(), t.strides(), t.itemsize());
  };
  const bool is_same = start(x) == start(out) && x.sizes() == out.sizes() &&
                       x.strides() == out.strides() && x.dtype() == out.dtype();
  return (is_same && may_be_same) || end(x) <= start(out) || end(out) <= start(x) ? x : x.clone();
}

Operand::Operand(const Tensor& x) : value(x) {
  if (x.is_cpu()) value = x.item();
}

void map_elements(at::TensorList outputs, Operands inputs, const bp::Program& program) {
  const Tensor& first = outputs[0];
  c10::SmallVector<Operand, 6> own(inputs.begin(), inputs.end());
  for (Operand& input : own) {
    auto* x = std::get_if<Tensor>(&input.value);
    for (std::size_t i = 0; x != nullptr && i < outputs.size(); ++i)
      *x = apart_from(outputs[i], *x);
  }
  if (std::cmp_less_equal(first.dim(), bp::max_rank)) return map(outputs, own, program);
  const at::IntArrayRef sizes = first.sizes();
  const auto axis = std::ranges::min_element(sizes) - sizes.begin();
  for (std::int64_t i = 0; i < first.size(axis); ++i) {
    std::vector<Tensor> parts;
    for (const Tensor& out : outputs) parts.push_back(out.select(axis, i));
    auto own_parts = own;
    for (Operand& input : own_parts) {
      if (auto* x = std::get_if<Tensor>(&input.value)) *x = x->expand_as(first).select(axis, i);
    }
    map_elements(parts, own_parts, program);
  }
}

void map(at::TensorList outputs, Operands inputs, const bp::Program& program) {
  if (outputs[0].numel() == 0) return;
  c10::SmallVector<bp::Tensor, 2> views;
  for (const Tensor& out : outputs) views.push_back(view(out));
  const c10::SmallVector<ops::Output, 2> written(views.begin(), views.end());
  ops::map(current_stream(), {written.data(), written.size()}, Inputs(inputs).list(), program);
}

void reduce(const Tensor& out, Operands inputs, ops::Reduction kind, at::IntArrayRef axes,
            const bp::Program& program) {
  if (out.numel() == 0) return;
  // PyTorch lets a tensor of rank 0 be folded along axis 0.
  const bool has_axes = std::get<Tensor>(inputs[0].value).dim() > 0;
  ops::reduce(current_stream(), view(out), Inputs(inputs).list(), kind,
              {program, has_axes ? dims(axes) : bp::Dims()});
}

void report_bad_index() {
  if (!current_stream().is_asynchronous()) current_stream().synchronize();
}

}  // namespace torch_backplane
