/// What a call of any op takes.
#pragma once

#include <backplane/abi.h>

#include <backplane/device.hpp>
#include <backplane/op_table.hpp>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <utility>

namespace backplane::ops {

/// A number that keeps its kind, so that a 64-bit integer stays exact.
class Scalar {
 public:
  template <class T>
  requires std::is_arithmetic_v<T> Scalar(T value) {
    if constexpr (std::floating_point<T>) {
      raw_ = {BP_SCALAR_F64, {.f64 = static_cast<double>(value)}};
    } else if constexpr (std::signed_integral<T>) {
      raw_ = {BP_SCALAR_I64, {.i64 = value}};
    } else {
      raw_ = {BP_SCALAR_U64, {.u64 = value}};
    }
  }

  const bp_scalar& raw() const { return raw_; }
  /// Converted as `static_cast` would.
  template <class T>
  T as() const {
    if (raw_.type == BP_SCALAR_F64) return static_cast<T>(raw_.value.f64);
    return raw_.type == BP_SCALAR_I64 ? static_cast<T>(raw_.value.i64)
                                      : static_cast<T>(raw_.value.u64);
  }

 private:
  bp_scalar raw_{};
};

/// How a device would run an op.
enum class Route {
  native,        ///< On the operands as they are.
  dense_copies,  ///< On the device, on dense copies of the operands.
  cpu_fallback,  ///< On the CPU plugin, with the data staged.
  refused,       ///< Not at all: it would fall back, and `op_fallback` is "error".
  decomposed,    ///< On the device, as other ops. A `Query` gives `dense_copies` for it.
};

/// Pass one in place of the stream to ask how a call would run. Nothing runs.
struct Query {
  explicit Query(Device asked) : device(std::move(asked)) {}

  Device device;
  Route route = Route::native;
  std::string reason;  ///< Why the backend declined, if it did.
};

/// An op's first argument: a stream to run on, or a query to answer.
struct Target {
  Target(const Stream& to_run_on) : stream(&to_run_on) {}
  Target(Query& to_answer) : query(&to_answer) {}

  const Stream* stream = nullptr;
  Query* query = nullptr;
};

namespace detail {

/// The way in for the ops of 1.0. Operands and scalars are in the order of `op_table`, and so are
/// the attributes' numbers, one after another; those left off the end take their defaults.
/// Reductions and softmax pass axes.
BACKPLANE_API void run(Target target, OpId id, std::initializer_list<const Tensor*> outputs,
                       std::initializer_list<const Tensor*> inputs,
                       std::initializer_list<Scalar> scalars = {},
                       std::initializer_list<std::int64_t> attributes = {},
                       const Dims* axes = nullptr);

}  // namespace detail
}  // namespace backplane::ops
