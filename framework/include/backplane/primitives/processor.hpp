#pragma once

#include <backplane/primitives/steps.hpp>
#include <span>

namespace backplane::primitives {

/// Folds `count` contiguous elements, at least one, into the one at `result`.
using Fold = void (*)(void* result, const void* values, std::int64_t count);

/// Writes the running sums of dense rows, which it keeps in f64. `out` may be `x`.
using RunningSums = void (*)(float* out, const float* x, std::int64_t rows, std::int64_t length);

/// One operation of a chain: f32 arithmetic that keeps its latest result, `held`, in registers.
struct Link {
  /// With the operand `x`: held = x, held + x, held - x, x - held, held * x, held / x, x / held.
  /// `root` takes no operand, and `store` writes to `a`.
  enum Operation { load, add, subtract, subtract_from, multiply, divide, divide_into, root, store };
  /// What `x` is: `a` or `a * b`. A scalar is read from its first element alone.
  enum Operand { array, scalar, array_times_array, array_times_scalar };

  static constexpr int code_of(int operation, int operand) { return 4 * operation + operand; }

  int code;
  std::size_t a = 0, b = 0;  ///< Indices of arrays.
};

/// Runs the links on `count` contiguous elements of each array, and rounds after every operation.
using Chain = void (*)(std::span<const Link> links, void* const* arrays, std::int64_t count);

/// What the primitives for host memory run on. As it is, that is one thread and plain loops; a
/// backend overrides what it does better. Any thread may call it.
class Processor {
 public:
  virtual ~Processor() = default;

  /// The most shares that a job is cut into.
  virtual int threads() const { return 1; }
  /// Calls `share(i)` for each i in [0, count), on any threads, and throws what the first threw.
  virtual void run_shares(int count, const std::function<void(int)>& share) const {
    for (int i = 0; i < count; ++i) share(i);
  }

  /// As `plain_step`.
  virtual Step step(int opcode, DType dtype) const { return plain_step(opcode, dtype); }
  /// Without one, each instruction is a step of its own.
  virtual Chain chain() const { return nullptr; }
  /// Faster than a scan that casts, sums and casts back; or null.
  virtual RunningSums running_sums() const { return nullptr; }
  /// A faster cast than the plain one, or null.
  virtual Step cast(DType /*to*/, DType /*from*/) const { return nullptr; }
  /// A faster fold than the plain one, for a `BP_REDUCE_*` up to max; or null.
  virtual Fold fold(int /*kind*/, DType /*dtype*/) const { return nullptr; }
};

namespace detail {

/// How many shares a job of `items` is worth, where `cost` is about the floats that one touches.
inline int shares_for(const Processor& processor, std::int64_t items, std::int64_t cost) {
  if (static_cast<double>(items) * static_cast<double>(cost) < 1 << 15) return 1;
  return static_cast<int>(std::min<std::int64_t>(items, processor.threads()));
}

/// Calls `body(share, begin, end)` on equal shares of [0, items).
template <class Body>
void share_out(const Processor& processor, int shares, std::int64_t items, const Body& body) {
  if (shares == 1) return body(0, 0, items);
  const auto start = [&](int share) {
    return items / shares * share + std::min<std::int64_t>(share, items % shares);
  };
  processor.run_shares(shares, [&](int share) { body(share, start(share), start(share + 1)); });
}

inline std::byte* pointer_to(const bp_address& address) {
  return static_cast<std::byte*>(address.memory) + address.offset;
}

}  // namespace detail
}  // namespace backplane::primitives
