/// The public types and fields that version 1.1 added. It is compiled against today's headers.
#include <backplane/host.h>

#include "../layout_checks.hpp"

namespace backplane {
// clang-format off

FIELD(bp_backend, packed_format, 280, const char* (*)(bp_context, bp_kernel, size_t))
VALUE(BP_OP_SAVE_SCRATCH, 2)
VALUE(ops::Route::decomposed, 4)

SEALED(ops::Routing, 80, 8, route, route_name, reason, outputs)

GROWS(ops::RmsNormOptions, 176)
FIELD(ops::RmsNormOptions, weight, 0, Tensor)
FIELD(ops::RmsNormOptions, epsilon, 168, double)

VALUE(DType::i16, 0x010)
VALUE(DType::u16, 0x110)
VALUE(DType::u32, 0x120)
VALUE(DType::u64, 0x140)
SEALED(RandomState, 16, 8, seed, offset)
FIELD(ops::UniformOptions, seed, 16, std::optional<std::uint64_t>)
FIELD(ops::NormalOptions, seed, 16, std::optional<std::uint64_t>)

SEALED(Value, 16, 8)
SEALED(Program, 16, 8)
SEALED(detail::MathFunction, 24, 8, name, arity)
SEALED(ops::Output, 8, 8)
SEALED(ops::Input, 32, 8)
FIELD(ops::Input, tensor_, 8, const Tensor*)
GROWS(ops::List<ops::Input>, 16)
GROWS(ops::ReductionOptions, 168)
FIELD(ops::ReductionOptions, program, 0, Program)
FIELD(ops::ReductionOptions, axes, 16, Dims)
FIELD(ops::ReductionOptions, shape, 88, std::optional<Dims>)
GROWS(ops::ScanOptions, 4)
FIELD(ops::ScanOptions, axis, 0, int)
GROWS(ops::SortOptions, 8)
FIELD(ops::SortOptions, axis, 0, int)
FIELD(ops::SortOptions, descending, 4, bool)
GROWS(ops::ScatterOptions, 24)
FIELD(ops::ScatterOptions, axis, 0, int)
FIELD(ops::ScatterOptions, combine, 8, ops::Combine)
FIELD(ops::ScatterOptions, unique, 16, bool)
FIELD(ops::ScatterOptions, drop, 17, bool)
VALUE(ops::Input::Kind::real, 3)
VALUE(ops::Reduction::argmax, BP_REDUCE_ARGMAX)
VALUE(ops::Combine::max, BP_COMBINE_MAX)

GROWS(ops::AttentionOptions, 192)
FIELD(ops::AttentionOptions, mask, 0, Tensor)
FIELD(ops::AttentionOptions, scale, 168, std::optional<double>)
FIELD(ops::AttentionOptions, causal, 184, ops::Causal)
GROWS(ops::QuantizedMatmulOptions, 176)
FIELD(ops::QuantizedMatmulOptions, experts, 0, Tensor)
FIELD(ops::QuantizedMatmulOptions, may_round, 168, bool)
SEALED(BlockSize, 16, 8, numbers, elements)
VALUE(ops::Causal::from_end, 2)
VALUE(BlockFormat::q8_0, 5)
VALUE(BlockFormat::q6_k, 8)

GROWS(bp_open_options, 32)
FIELD(bp_open_options, config_file, 8, const char*)
FIELD(bp_open_options, config_text, 16, const char*)
FIELD(bp_open_options, profile, 24, const char*)
GROWS(bp_layout, 144)
FIELD(bp_layout, dtype, 8, bp_dtype)
FIELD(bp_layout, rank, 12, int32_t)
FIELD(bp_layout, shape, 16, int64_t[8])
FIELD(bp_layout, strides, 80, int64_t[8])
SEALED(bp_step, 40, 8, function, arguments, argument_count, number)
FIELD(bp_step, function, 0, const char*)
FIELD(bp_step, arguments, 8, const int32_t*)
FIELD(bp_step, argument_count, 16, size_t)
FIELD(bp_step, number, 24, bp_scalar)
GROWS(bp_call, 88)
FIELD(bp_call, op, 8, const char*)
FIELD(bp_call, outputs, 16, const bp_tensor*)
FIELD(bp_call, output_count, 24, size_t)
FIELD(bp_call, inputs, 32, const bp_tensor*)
FIELD(bp_call, input_count, 40, size_t)
FIELD(bp_call, scalars, 48, const bp_scalar*)
FIELD(bp_call, scalar_count, 56, size_t)
FIELD(bp_call, attributes, 64, const bp_attribute* const*)
FIELD(bp_call, attribute_count, 72, size_t)
FIELD(bp_call, program, 80, bp_program)

// A host's code holds only references to these.
GROWS(ops::detail::Definition, 1)
GROWS(ops::detail::Parameter, 1)

// clang-format on
}  // namespace backplane
