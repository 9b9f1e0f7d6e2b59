/// The definitions of the standard ops, as Backplane's own bindings and tools read them. It is all
/// `detail`: a host calls the functions of ops.hpp.
#pragma once

#include <backplane/op_call.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace backplane::ops::detail {

/// An operand, a scalar or an attribute of an op.
struct Parameter {
  enum class Type {
    // Operands.
    tensor,      ///< Of the op's dtype.
    any_tensor,  ///< Of a dtype of its own.
    indices,     ///< i32 or i64.
    positions,   ///< i64.
    // Scalars, which may change from launch to launch.
    real,    ///< A backend gets an f64.
    number,  ///< It keeps its kind, so that an integer stays exact.
    // Attributes, which a kernel is prepared for.
    integer,
    flag,    ///< 0 or 1.
    choice,  ///< A position in `choices`.
    size2d,  ///< Height and width. A host may give one number for both.
    axis,    ///< The check moves it to the end, so no backend sees it.
    axes,    ///< All, if there are none. The check puts them into the output's shape.
    list,    ///< Any count of numbers.
  };
  enum Flag : unsigned {
    optional = 1,          ///< It may be left out.
    may_alias = 2,         ///< An input that may be the very same view as an output.
    read_and_written = 4,  ///< An output whose old contents may be read.
    read_in_part = 8,      ///< An input of which only some elements are read.
    batched = 16,          ///< An operand that starts with the op's batch axes.
    required = 32,         ///< A scalar or an attribute with no default.
    supplied = 64,   ///< The framework gives it. If it is `optional` too, a host may do so instead.
    repeated = 128,  ///< It stands for any number of operands or scalars.
    may_be_half = 256,  ///< An input that may be f16 or bf16 where the op's dtype is f32.
    untold = 512,       ///< An attribute that only the check sees.
    broadcasts = 1024,  ///< An input that is repeated along the axes that it lacks.
  };

  bool is(Flag which) const { return (flags & which) != 0; }

  std::string_view name;
  Type type = Type::tensor;
  unsigned flags = 0;
  /// Of a scalar or an attribute that a host leaves out. Without one, the op works it out.
  std::optional<double> default_value{};
  /// A backend is not told of an attribute whose numbers all have this value.
  std::int64_t untold_value = 0;
  std::span<const std::string_view> choices{};
};

/// The library owns it, and it lives as long as the process.
struct Definition {
  std::string_view name;         ///< As a backend sees it.
  std::string_view host_name{};  ///< As a host calls it, if that differs.
  std::string_view doc;          ///< One line.
  /// The shapes that a backend gets, and what else it must know that the parameters do not say.
  std::string_view contract{};
  std::span<const DType> dtypes;
  std::vector<Parameter> outputs, inputs{}, scalars{}, attributes{};
  /// Those of `dtypes` in which a backend is offered the op. A plugin of 1.0 would take the later
  /// dtypes of an op that it knows, and get them wrong.
  std::span<const DType> backend_dtypes{};
};

/// In the order of the manual.
BACKPLANE_API std::span<const Definition* const> definitions();
/// Throws `unsupported` if this version of the library has no such op.
BACKPLANE_API const Definition& definition(std::string_view name);

/// The numbers of one attribute.
using Numbers = std::span<const std::int64_t>;

/// Runs a standard op, or answers a query. Each list is in the definition's order, and may end
/// early. A null or empty tensor is left out, and so is an attribute with no numbers.
BACKPLANE_API void run(Target target, const Definition& op, std::span<const Tensor* const> outputs,
                       std::span<const Tensor* const> inputs, std::span<const Scalar> scalars,
                       std::span<const Numbers> attributes);

/// The dense outputs that such a call would write. Those that are optional have no layout. Throws
/// `invalid_argument` where the inputs do not tell them.
BACKPLANE_API std::vector<std::optional<Layout>> outputs_of(const Device& device,
                                                            const Definition& op,
                                                            std::span<const Tensor* const> inputs,
                                                            std::span<const Numbers> attributes);

/// `run`, for lists in braces.
inline void run_op(Target target, const Definition& op,
                   std::initializer_list<const Tensor*> outputs,
                   std::initializer_list<const Tensor*> inputs,
                   std::initializer_list<Scalar> scalars = {},
                   std::initializer_list<Numbers> attributes = {}) {
  run(target, op, outputs, inputs, scalars, attributes);
}

}  // namespace backplane::ops::detail
