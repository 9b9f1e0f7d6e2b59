/// The primitives, into which every other op can be decomposed. `matmul`, the sixth, is in ops.hpp.
/// They take any dtypes. Wrong operands, and programs that do not fit them, throw at once.
#pragma once

#include <backplane/op_definition.hpp>
#include <backplane/program.hpp>

namespace backplane::ops {

/// What a program's parameter is given: a tensor, which it borrows as a `string_view` does, or a
/// number. A new number compiles nothing.
class Input {
 public:
  enum class Kind : std::int64_t { tensor, boolean, integer, real };

  Input(const Tensor& tensor) : tensor_(&tensor) {}
  template <class T>
  requires std::is_arithmetic_v<T> Input(T number)
      : kind_(std::same_as<T, bool> ? Kind::boolean
              : std::integral<T>    ? Kind::integer
                                    : Kind::real),
        number_(number) {}

  Kind kind() const { return kind_; }
  /// It must be of that kind.
  const Tensor& tensor() const { return *tensor_; }
  const Scalar& number() const { return number_; }

 private:
  Kind kind_ = Kind::tensor;
  const Tensor* tensor_ = nullptr;
  Scalar number_{0};
};

/// A tensor that a program writes. It is borrowed too.
class Output {
 public:
  Output(const Tensor& tensor) : tensor_(&tensor) {}
  const Tensor& tensor() const { return *tensor_; }

 private:
  const Tensor* tensor_;
};

/// A call's `Input`s or `Output`s: a list in braces, or a vector or an array of them. It borrows
/// them.
template <class T>
class List : public std::span<const T> {
 public:
  using std::span<const T>::span;
  List(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
};

namespace detail {
/// Runs `map` or `reduce`. `attributes` are those that follow the program's own.
BACKPLANE_API void run_program(Target target, const Definition& op, std::span<const Output> outputs,
                               std::span<const Input> inputs, const Program& program,
                               std::span<const Numbers> attributes);
/// The dense outputs that such a call would write, each in the dtype of the program's result.
BACKPLANE_API std::vector<std::optional<Layout>> outputs_of(const Device& device,
                                                            const Definition& op,
                                                            std::span<const Input> inputs,
                                                            const Program& program,
                                                            std::span<const Numbers> attributes);
}  // namespace detail

/// Runs `program` at each element of the outputs, which have one shape, and casts its results to
/// them. The inputs broadcast to that shape, unless the program loads from them. An output may be
/// the very same view as an input that it does not load from.
inline void map(Target on, List<Output> outputs, List<Input> inputs, const Program& program) {
  static const detail::Definition& op = detail::definition("map");
  if (!program) throw Error(ErrorCode::invalid_argument, "map: the program is empty");
  detail::run_program(on, op, outputs, inputs, program, {});
}

/// `argmin` and `argmax` write i64: the first extreme's row-major position among the folded axes.
/// NaN is both the smallest and the largest.
enum class Reduction : std::int64_t { sum, prod, min, max, argmin, argmax };

struct ReductionOptions {
  Program program{};  ///< It has one result. Without it, there is one input, which is folded.
  Dims axes{};        ///< Every axis, if empty.
  /// What the program runs over. If it is unset, that is what the inputs broadcast to.
  std::optional<Dims> shape{};
};

/// Folds a program's result over some axes, which `out` drops, or keeps with size 1. Integers are
/// folded in 64 bits, and floats in f32 or f64. The result is cast to `out`.
inline void reduce(Target on, const Tensor& out, List<Input> inputs, Reduction kind,
                   const ReductionOptions& options = {}) {
  static const detail::Definition& op = detail::definition("reduce");
  const auto which = static_cast<std::int64_t>(kind);
  const Dims shape = options.shape.value_or(Dims());
  const std::array<detail::Numbers, 3> attributes{
      {{&which, 1}, {options.axes.data(), options.axes.size()}, {shape.data(), shape.size()}}};
  detail::run_program(on, op, std::array{Output(out)}, inputs, options.program, attributes);
}

struct ScanOptions {
  int axis = -1;
};

/// The running sum, prod, min or max along an axis, folded and cast as by `reduce`. `out` may be
/// the very same view as `x`.
inline void scan(Target on, const Tensor& out, const Tensor& x, Reduction kind,
                 const ScanOptions& options = {}) {
  static const detail::Definition& op = detail::definition("scan");
  const std::int64_t numbers[] = {static_cast<std::int64_t>(kind), options.axis};
  detail::run_op(on, op, {&out}, {&x}, {}, {{&numbers[0], 1}, {&numbers[1], 1}});
}

struct SortOptions {
  int axis = -1;
  bool descending = false;
};

/// Sorts along an axis, and keeps equal elements in their order. NaN is the largest, and -0 equals
/// 0. `indices` is i64. `Tensor{}` leaves out either output. Outputs that are shorter along the
/// axis get the first elements, which makes it a top-k.
inline void sort(Target on, const Tensor& values, const Tensor& indices, const Tensor& x,
                 const SortOptions& options = {}) {
  static const detail::Definition& op = detail::definition("sort");
  const std::int64_t numbers[] = {options.axis, options.descending ? 1 : 0};
  detail::run_op(on, op, {&values, &indices}, {&x}, {}, {{&numbers[0], 1}, {&numbers[1], 1}});
}

/// What a scatter makes of an element and the value that comes to it.
enum class Combine : std::int64_t { replace, add, mul, min, max };

struct ScatterOptions {
  int axis = -1;
  Combine combine = Combine::replace;
  /// A promise that no index repeats in a row, which spares some devices a sort.
  bool unique = false;
  bool drop = false;  ///< Skips an index that is out of range, which otherwise fails the stream.
};

/// out[.., indices[.., i, ..], ..] = values[.., i, ..], for each i along the axis in turn, so the
/// last of several wins. The values are cast to `out`, whose other elements stay as they are. The
/// i32 or i64 indices and the values broadcast to each other, and on the other axes to `out`.
inline void scatter(Target on, const Tensor& out, const Tensor& indices, const Tensor& values,
                    const ScatterOptions& o = {}) {
  static const detail::Definition& op = detail::definition("scatter");
  const std::int64_t numbers[] = {o.axis, static_cast<std::int64_t>(o.combine), o.unique ? 1 : 0,
                                  o.drop ? 1 : 0};
  detail::run_op(on, op, {&out}, {&indices, &values}, {},
                 {{&numbers[0], 1}, {&numbers[1], 1}, {&numbers[2], 1}, {&numbers[3], 1}});
}

}  // namespace backplane::ops
