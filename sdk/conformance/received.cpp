#include "received.hpp"

#include <backplane/op_definition.hpp>
#include <deque>
#include <memory>
#include <mutex>
#include <sstream>

#include "port.hpp"

namespace backplane::conformance {
namespace {

/// What `prepare` was offered, in words. The framework holds it in place of the plugin's kernel.
struct WatchedKernel {
  bp_kernel own = nullptr;
  std::string op_and_attributes;
  std::vector<std::string> outputs, inputs;  ///< Empty for one that is left out.
  std::vector<std::string> scalar_names;
};

struct Watch {
  static constexpr std::size_t most_launches = 8;

  bp_backend plugin{}, table{};
  std::mutex mutex;
  std::deque<std::string> launches;
};

/// Never destroyed, since a device may close during exit.
Watch& watch() {
  static auto* const instance = new Watch;
  return *instance;
}

WatchedKernel& watched_kernel(bp_kernel kernel) {
  return *reinterpret_cast<WatchedKernel*>(kernel);
}

using Parameters = std::vector<ops::detail::Parameter>;

std::string parameter_name(const Parameters& known, std::size_t place) {
  if (place < known.size() && !known[0].is(ops::detail::Parameter::repeated))
    return std::string(known[place].name);
  return "number " + std::to_string(place);
}

std::vector<std::string> operands_in_words(const char* role, const Parameters& known,
                                           std::span<const bp_operand* const> operands) {
  std::vector<std::string> lines(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] == nullptr) continue;
    const bp_operand& operand = *operands[i];
    const auto dims = [&](const std::int64_t* numbers) {
      return to_string(Dims(std::span(numbers, operand.rank)));
    };
    lines[i] =
        parameter_name(known, i) + ": " + role + " " +
        std::string(to_string(static_cast<DType>(operand.dtype.code << 8 | operand.dtype.bits))) +
        " " + dims(operand.shape) + " strides " + dims(operand.strides);
    lines[i] += ", aligned to " + std::to_string(operand.alignment);
    if (operand.aliases >= 0) lines[i] += ", which is output " + std::to_string(operand.aliases);
  }
  return lines;
}

WatchedKernel op_in_words(const bp_op& op) {
  static const auto* const unknown = new ops::detail::Definition{};
  const bool is_standard = std::string_view(op.name).find('.') == std::string_view::npos;
  const ops::detail::Definition& known = is_standard ? ops::detail::definition(op.name) : *unknown;
  WatchedKernel words{nullptr,
                      op.name,
                      operands_in_words("output", known.outputs, {op.outputs, op.output_count}),
                      operands_in_words("input", known.inputs, {op.inputs, op.input_count}),
                      {}};
  for (const bp_attribute* attribute : std::span(op.attributes, op.attribute_count)) {
    const std::span values(attribute->values, attribute->value_count);
    words.op_and_attributes +=
        std::string(", ") + attribute->name + " " +
        (values.size() <= max_rank ? to_string(Dims(values))
                                   : "of " + std::to_string(values.size()) + " numbers");
  }
  for (std::size_t i = 0; i < op.scalar_count; ++i)
    words.scalar_names.push_back(parameter_name(known.scalars, i));
  return words;
}

std::string launch_in_words(const WatchedKernel& kernel, const bp_launch& launch) {
  std::ostringstream text;
  text << "\n  received " << kernel.op_and_attributes;
  for (std::size_t i = 0; i < kernel.scalar_names.size(); ++i) {
    const bp_scalar& scalar = launch.scalars[i];
    text << ", " << kernel.scalar_names[i] << " ";
    scalar.type == BP_SCALAR_F64   ? text << "f64 " << scalar.value.f64
    : scalar.type == BP_SCALAR_I64 ? text << "i64 " << scalar.value.i64
                                   : text << "u64 " << scalar.value.u64;
  }
  for (const auto& [lines, addresses] :
       {std::pair{&kernel.outputs, launch.outputs}, {&kernel.inputs, launch.inputs}}) {
    for (std::size_t i = 0; i < lines->size(); ++i) {
      if (!(*lines)[i].empty())
        text << "\n    " << (*lines)[i] << ", at byte " << addresses[i].offset;
    }
  }
  return text.str();
}

bp_code watch_prepare(bp_context context, const bp_op* op, bp_kernel* kernel,
                      std::uint64_t* scratch_bytes, bp_error* error) {
  auto made = std::make_unique<WatchedKernel>(op_in_words(*op));
  const bp_code code = watch().plugin.prepare(context, op, &made->own, scratch_bytes, error);
  if (code == BP_OK) *kernel = reinterpret_cast<bp_kernel>(made.release());
  return code;
}

bp_code watch_launch(bp_context context, bp_queue queue, bp_kernel kernel, const bp_launch* launch,
                     bp_error* error) {
  {
    const std::lock_guard lock(watch().mutex);
    watch().launches.push_back(launch_in_words(watched_kernel(kernel), *launch));
    if (watch().launches.size() > Watch::most_launches) watch().launches.pop_front();
  }
  return watch().plugin.launch(context, queue, watched_kernel(kernel).own, launch, error);
}

}  // namespace

const bp_backend& watched(const bp_backend& table) {
  bp_backend& ours = watch().table;
  if (ours.struct_size > 0) return ours;
  ours = watch().plugin = known_part(table);
  ours.struct_size = std::min(ours.struct_size, sizeof(ours));
  // Each call that takes a kernel is given the plugin's own. One that the plugin lacks stays null.
  const auto replace = [](auto& call, auto with) { call = call != nullptr ? +with : nullptr; };
  replace(ours.prepare, watch_prepare);
  replace(ours.launch, watch_launch);
  replace(ours.release, [](bp_context context, bp_kernel kernel) {
    const std::unique_ptr<WatchedKernel> ending(&watched_kernel(kernel));
    watch().plugin.release(context, ending->own);
  });
  replace(ours.packed_bytes, [](bp_context context, bp_kernel kernel, std::size_t input) {
    return watch().plugin.packed_bytes(context, watched_kernel(kernel).own, input);
  });
  replace(ours.packed_format, [](bp_context context, bp_kernel kernel, std::size_t input) {
    return watch().plugin.packed_format(context, watched_kernel(kernel).own, input);
  });
  replace(ours.pack, [](bp_context context, bp_queue queue, bp_kernel kernel, std::size_t input,
                        bp_address dst, bp_address src, bp_error* error) {
    return watch().plugin.pack(context, queue, watched_kernel(kernel).own, input, dst, src, error);
  });
  return ours;
}

void forget_received() {
  const std::lock_guard lock(watch().mutex);
  watch().launches.clear();
}

std::string received() {
  const std::lock_guard lock(watch().mutex);
  std::string text;
  for (const std::string& launch : watch().launches) text += launch;
  return text;
}

}  // namespace backplane::conformance
