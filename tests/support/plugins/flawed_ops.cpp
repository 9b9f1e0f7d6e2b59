// Faults in ops: each bends what the CPU plugin is told.
#include <algorithm>
#include <backplane/op_table.hpp>
#include <backplane/sdk/op.hpp>
#include <string>
#include <vector>

#include "flawed.hpp"

namespace flawed {
namespace {

struct Kernel {
  bp_kernel inner;
  std::string op;
  std::size_t outputs, inputs, scalars;
  std::uint64_t scratch_bytes;
  std::uint64_t output_bytes;  ///< Of an output that is a dense vector; else 0.
};

template <class Names>
std::size_t count_of(const Names& names) {
  return static_cast<std::size_t>(
      std::count_if(names.begin(), names.end(), [](auto name) { return !name.empty(); }));
}

/// A copy of an op that may be changed.
class Request {
 public:
  explicit Request(const bp_op& given)
      : op(given), attributes_(given.attributes, given.attributes + given.attribute_count) {
    operands_.reserve(given.output_count + given.input_count);
    for (std::size_t i = 0; i < given.output_count + given.input_count; ++i) {
      const bp_operand* operand =
          i < given.output_count ? given.outputs[i] : given.inputs[i - given.output_count];
      list_.push_back(operand == nullptr ? nullptr : &operands_.emplace_back(*operand));
    }
    op.outputs = list_.data();
    op.inputs = list_.data() + given.output_count;
    op.attributes = attributes_.data();
  }

  void bend() {
    const auto& table = backplane::op_table;
    const auto* spec =
        std::find_if(table.begin(), table.end(), [&](auto& one) { return one.name == op.name; });
    if (spec == table.end()) {
      if (has("op_known_by_its_prefix") && std::string_view(op.name).starts_with("add"))
        op.name = "add";
      return;
    }
    if (has("ignored_extra_operand"))
      op.input_count = std::min(op.input_count, count_of(spec->inputs));
    if (has("ignored_extra_scalar")) op.scalar_count = count_of(spec->scalars);
    op.attribute_count -= std::erase_if(attributes_, [&](const bp_attribute* attribute) {
      const std::string_view name = attribute->name;
      const bool is_known = std::any_of(spec->attributes.begin(), spec->attributes.end(),
                                        [&](auto& one) { return one.name == name; });
      return (has("ignored_unknown_attribute") && !is_known) ||
             (has("ignored_activation") && name == "activation");
    });
    for (bp_operand& operand : operands_) {
      if (has("ignored_lanes")) operand.dtype.lanes = 1;
    }
    if (has("wrong_transposition") && spec->name == "matmul" && operands_[2].rank == 2) {
      // It takes a transposed b for a row-major one.
      bp_operand& b = operands_[2];
      row_major_[0] = b.shape[1];
      if (b.strides[0] == 1 && b.strides[1] == b.shape[0]) b.strides = row_major_;
    }
  }

  bp_op op;

 private:
  std::vector<bp_operand> operands_;
  std::vector<const bp_operand*> list_;
  std::vector<const bp_attribute*> attributes_;
  std::int64_t row_major_[2] = {0, 1};
};

/// Why a backend that is limited, but not wrong, would decline; null if it would not.
const char* limit_on(const bp_op& op) {
  const std::string_view name = op.name;
  if (has("no_add_and_wrong_mul") && name == "add") return "it cannot add";
  if (!has("limited_to_dense_f32")) return nullptr;
  if (name == "tanh") return "it has no tanh";
  const bp_operand& out = *op.outputs[0];
  if (out.dtype.code != BP_FLOAT || out.dtype.bits != 32) return "it computes in f32 only";
  const bool has_gaps =
      out.rank > 0 && out.shape[out.rank - 1] > 1 && out.strides[out.rank - 1] != 1;
  return has_gaps && name != "copy" ? "it writes whole rows only" : nullptr;
}

bp_code prepare(bp_context context, const bp_op* given, bp_kernel* kernel,
                std::uint64_t* scratch_bytes, bp_error* error) {
  if (const char* reason = limit_on(*given)) return report(error, BP_UNSUPPORTED, reason);
  if (has("exact_op_size") && given->struct_size != sizeof(bp_op))
    return report(error, BP_FAILED, "the op has another size");
  Request request(*given);
  request.bend();
  bp_op& op = request.op;
  if (has("no_add_and_wrong_mul") && std::string_view(op.name) == "mul") op.name = "max";
  Kernel made{nullptr, op.name, op.output_count, op.input_count, op.scalar_count, 0, 0};
  const bp_code code = cpu().prepare(context, &op, &made.inner, &made.scratch_bytes, error);
  if (code != BP_OK) return code;
  const bp_operand& out = *op.outputs[0];
  if (out.rank == 1 && out.strides[0] == 1) made.output_bytes = out.shape[0] * out.dtype.bits / 8;
  // Each op uses some scratch of its own, after the CPU's.
  *scratch_bytes = made.scratch_bytes + 8;
  *kernel = reinterpret_cast<bp_kernel>(new Kernel(std::move(made)));
  return BP_OK;
}

bp_code launch(bp_context context, bp_queue queue, bp_kernel handle, const bp_launch* given,
               bp_error*) {
  const Kernel& kernel = *reinterpret_cast<const Kernel*>(handle);
  std::vector outputs(given->outputs, given->outputs + kernel.outputs);
  std::vector inputs(given->inputs, given->inputs + kernel.inputs);
  std::vector scalars(given->scalars, given->scalars + kernel.scalars);
  if (has("ignored_beta") && kernel.op == "matmul") scalars[1].value.f64 = 0;
  if (has("ignored_counter") && kernel.op == "random_uniform") scalars[3].value.u64 = 0;
  if (has("operand_offset_rounded_down") && kernel.op == "copy")
    inputs[0].offset &= ~std::uint64_t{15};
  return defer(queue, [=, &kernel, scratch = given->scratch](bp_error* later) {
    using backplane::sdk::pointer;
    const bp_launch arguments{sizeof(arguments), outputs.data(), inputs.data(), scalars.data(),
                              scratch};
    std::fill_n(pointer(scratch) + kernel.scratch_bytes, has("scratch_overrun") ? 16 : 8,
                std::byte{0});
    if (has("kernel_overrun") && kernel.op == "fill" && kernel.output_bytes > 0)
      pointer(outputs[0])[kernel.output_bytes] = std::byte{0};
    return cpu().launch(context, nullptr, kernel.inner, &arguments, later);
  });
}

}  // namespace

void add_ops(bp_backend& table) {
  table.prepare = prepare;
  table.launch = launch;
  table.packed_bytes = [](bp_context context, bp_kernel handle, std::size_t input) {
    return cpu().packed_bytes(context, reinterpret_cast<const Kernel*>(handle)->inner, input);
  };
  table.pack = [](bp_context context, bp_queue queue, bp_kernel handle, std::size_t input,
                  bp_address dst, bp_address src, bp_error* error) {
    const Work work = [=](bp_error* later) {
      return cpu().pack(context, nullptr, reinterpret_cast<const Kernel*>(handle)->inner, input,
                        dst, src, later);
    };
    return has("packs_out_of_order") ? work(error) : defer(queue, work);
  };
  table.release = [](bp_context context, bp_kernel handle) {
    const auto* kernel = reinterpret_cast<const Kernel*>(handle);
    cpu().release(context, kernel->inner);
    delete kernel;
  };
}

}  // namespace flawed
