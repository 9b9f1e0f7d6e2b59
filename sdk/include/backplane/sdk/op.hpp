#pragma once

#include <backplane/abi.h>

#include <array>
#include <backplane/error.hpp>
#include <backplane/layout.hpp>
#include <backplane/op_table.hpp>
#include <backplane/primitives/dtypes.hpp>
#include <backplane/sdk/numbers.hpp>
#include <optional>
#include <string>
#include <vector>

namespace backplane::sdk {

/// Tells the framework that the backend does not run this op, or not on these operands.
[[noreturn]] inline void decline(const std::string& reason) {
  throw Error(ErrorCode::unsupported, reason);
}

/// The families of the 39 ops that have an `OpId`. A table (kernel_table.hpp) is the better way to
/// pick a kernel, since it can name any op.
enum class Family { data, elementwise, reduction, matmul, convolution, pooling, rows };

constexpr Family family_of(OpId id) {
  if (id <= OpId::random_normal) return Family::data;
  if (id <= OpId::gelu) return Family::elementwise;
  if (id <= OpId::argmax) return Family::reduction;
  if (id == OpId::matmul) return Family::matmul;
  if (id <= OpId::conv2d_backward_weight) return Family::convolution;
  return id <= OpId::avg_pool2d_backward ? Family::pooling : Family::rows;
}
static_assert(op_table.back().name == "softmax_cross_entropy", "the table is frozen");

struct Operand : Layout {
  std::uint32_t alignment = 1;  ///< Of the first element, at every launch.
  int aliases = -1;             ///< Of an input: the output that is the very same view, if any.
  bool is_constant = false;     ///< An input that never changes, so that a kernel may pack it.
};

/// An op to prepare. It notes what the backend reads, and the op is declined if an operand or an
/// attribute was never asked for: a plugin cannot ignore what was added after it was written.
class Op {
 public:
  explicit Op(const bp_op& raw) : raw_(raw), attribute_read_(raw.attribute_count) {
    for (std::size_t i = 0; i < op_table.size(); ++i) {
      if (op_table[i].name == raw.name) id_ = static_cast<OpId>(i);
    }
    for (std::size_t i = 0; i < raw.output_count; ++i) outputs_.push_back(read(raw.outputs[i]));
    for (std::size_t i = 0; i < raw.input_count; ++i) inputs_.push_back(read(raw.inputs[i]));
  }

  std::string_view name() const { return raw_.name; }
  /// Declines an op that has no `OpId`: a later standard one, or the backend's own.
  OpId id() const {
    if (!id_) decline("it has no op " + std::string(name()));
    return *id_;
  }
  /// Whether f32 products may be rounded to TF32.
  bool allows_tf32() const { return (raw_.flags & BP_OP_ALLOW_TF32) != 0; }
  /// Whether memory is short, so that a slower kernel with less scratch is better.
  bool saves_scratch() const { return (raw_.flags & BP_OP_SAVE_SCRATCH) != 0; }

  /// Lists dtypes that version 1.0 lacked, and that the backend takes for this op. Asking for an
  /// operand of any other such dtype declines the op.
  void accept(std::initializer_list<DType> dtypes) { accepted_.insert(accepted_.end(), dtypes); }
  /// The op as it came, for code that checks all of it itself, as that of <backplane/primitives/>
  /// does.
  const bp_op& take_whole() {
    is_taken_whole_ = true;
    return raw_;
  }

  const Operand& output(std::size_t index = 0) { return required(optional_output(index)); }
  const Operand& input(std::size_t index = 0) { return required(optional_input(index)); }
  /// Null if it is left out.
  const Operand* optional_output(std::size_t index) { return take(outputs_, index); }
  const Operand* optional_input(std::size_t index) { return take(inputs_, index); }

  /// One of the numbers of a standard op's attribute, or its default. Height is 0, and width 1.
  std::int64_t attribute(std::string_view attribute_name, std::size_t index = 0) {
    for (const AttributeSpec& spec : spec_of(id()).attributes) {
      if (spec.name != attribute_name || index >= spec.count) continue;
      for (std::size_t i = 0; i < raw_.attribute_count; ++i) {
        const bp_attribute& given = *raw_.attributes[i];
        if (spec.name != given.name || spec.count != given.value_count) continue;
        attribute_read_[i] = true;
        return given.values[index];
      }
      return spec.default_value;
    }
    throw Error(ErrorCode::failed,
                std::string(name()) + " has no attribute " + std::string(attribute_name));
  }

  /// The numbers of an attribute of an op without an `OpId`; nothing, if it is left out.
  std::optional<std::vector<std::int64_t>> own_attribute(std::string_view attribute_name) {
    for (std::size_t i = 0; i < raw_.attribute_count; ++i) {
      const bp_attribute& given = *raw_.attributes[i];
      if (attribute_name != given.name) continue;
      attribute_read_[i] = true;
      return std::vector(given.values, given.values + given.value_count);
    }
    return std::nullopt;
  }
  /// How many scalars each launch has. An op without an `OpId` must ask, or it takes none.
  std::size_t scalar_count() {
    scalars_read_ = true;
    return raw_.scalar_count;
  }

  /// Declines one that this version does not know.
  Activation activation() {
    const auto value = static_cast<Activation>(attribute("activation"));
    if (value < Activation::none || value > Activation::gelu_tanh)
      decline("it does not know that activation");
    return value;
  }

  /// Whether a matmul's factors may be f16 or bf16 beside an f32 output. Asking says that the
  /// backend does such products.
  bool is_mixed() { return own_attribute("mixed").has_value(); }

  /// Declines the op if the backend has not asked for all of it.
  void check_understood() const {
    if (is_taken_whole_) return;
    for (const auto* slots : {&outputs_, &inputs_}) {
      for (std::size_t i = 0; i < slots->size(); ++i) {
        if (!(*slots)[i].operand || (*slots)[i].is_read) continue;
        decline(std::string("it does not take ") + (slots == &inputs_ ? "input " : "output ") +
                std::to_string(i));
      }
    }
    for (std::size_t i = 0; i < raw_.attribute_count; ++i) {
      if (!attribute_read_[i])
        decline(std::string("it does not take the attribute ") + raw_.attributes[i]->name);
    }
    const std::size_t count = raw_.scalar_count;
    if (count == 0) return;
    if (id_ ? count > spec_of(*id_).scalars.size() || spec_of(*id_).scalars[count - 1].empty()
            : !scalars_read_) {
      decline("it does not take " + std::to_string(raw_.scalar_count) + " scalars");
    }
  }

 private:
  struct Slot {
    std::optional<Operand> operand{};
    bool is_read = false;
  };

  static Slot read(const bp_operand* raw) {
    if (raw == nullptr) return {};
    const auto dtype = static_cast<DType>(raw->dtype.code << 8 | raw->dtype.bits);
    if (to_string(dtype).empty() || raw->dtype.lanes != 1) decline("it does not know that dtype");
    if (raw->rank > BP_MAX_RANK) decline("it does not take a rank above 8");
    const auto rank = static_cast<std::size_t>(raw->rank);
    return {Operand{{dtype, Dims(std::span(raw->shape, rank)), Dims(std::span(raw->strides, rank))},
                    raw->alignment,
                    raw->aliases,
                    BP_HAS(bp_operand, raw, flags) && (raw->flags & BP_OPERAND_CONSTANT) != 0}};
  }
  const Operand* take(std::vector<Slot>& slots, std::size_t index) const {
    if (index >= slots.size() || !slots[index].operand) return nullptr;
    const DType dtype = slots[index].operand->dtype;
    if (!primitives::is_in_version_1_0(dtype) && std::ranges::count(accepted_, dtype) == 0)
      decline("it does not take " + std::string(to_string(dtype)));
    slots[index].is_read = true;
    return &*slots[index].operand;
  }
  static const Operand& required(const Operand* operand) {
    if (operand == nullptr) decline("it needs an operand that is left out");
    return *operand;
  }

  const bp_op& raw_;
  std::optional<OpId> id_;
  std::vector<Slot> outputs_;
  std::vector<Slot> inputs_;
  std::vector<bool> attribute_read_;
  bool scalars_read_ = false;
  bool is_taken_whole_ = false;
  std::vector<DType> accepted_;
};

/// A launch's scalar as a `T`, whichever kind of number the host gave.
template <class T>
T scalar(const bp_launch& launch, std::size_t index) {
  const bp_scalar& given = launch.scalars[index];
  if (given.type == BP_SCALAR_F64) return cast<T>(given.value.f64);
  return given.type == BP_SCALAR_I64 ? cast<T>(given.value.i64) : cast<T>(given.value.u64);
}

/// The pointer that an address stands for, on a device with pointers.
template <class T = std::byte>
T* pointer(const bp_address& address) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(address.memory) + address.offset);
}

}  // namespace backplane::sdk
