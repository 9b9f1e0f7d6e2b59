/// Puts operands on the device and checks what comes back, through whole-buffer transfers alone.
#pragma once

#include <backplane/device.hpp>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "array.hpp"
#include "check.hpp"

namespace backplane::conformance {

/// How an operand lies in its buffer. A form that needs more axes than there are gives `dense`.
enum class Form {
  dense,
  offset,         ///< Dense, but aligned to one element only.
  transposed,     ///< The last two axes are swapped in memory.
  reversed,       ///< Column-major.
  channels_last,  ///< Axis 1 is the innermost.
  padded,         ///< Rows are contiguous, with gaps between them.
  gapped,         ///< No two elements are neighbours.
};

inline constexpr Form all_forms[] = {Form::dense,    Form::offset, Form::transposed,
                                     Form::reversed, Form::padded, Form::channels_last,
                                     Form::gapped};

/// Another form, to give the operands of one call different ones. Each step from 1 to 6 differs.
Form after(Form form, int steps);

/// The forms of a call's output and of its two main inputs.
struct Forms {
  /// The same for all.
  Forms(Form all = Form::dense) : out(all), a(all), b(all) {}
  Forms(Form of_out, Form of_a, Form of_b) : out(of_out), a(of_a), b(of_b) {}

  Form out, a, b;
};

/// Each form for all operands at once, and then in mixtures where each operand has each form.
std::vector<Forms> form_mixtures();

using Bytes = std::vector<std::uint8_t>;

/// An opened device, with the operands of the call under test.
///
/// Each operand has a buffer of its own, with guard bytes round and between its elements. An
/// input's guards read as NaN, so they spoil any result that uses them. Placing an operand after a
/// check starts the next call, and forgets the earlier operands.
class Bench {
 public:
  explicit Bench(Device opened);

  /// Values from [low, high), rounded to the dtype. A case draws the same ones on every run.
  Array random(DType dtype, const Dims& shape, double low = -1, double high = 1);
  /// Integers from [low, high], which give ties, and sums without rounding.
  Array integers(DType dtype, const Dims& shape, int low, int high);

  /// A tensor that must not change.
  Tensor input(const Array& x, Form form = Form::dense);
  /// A tensor that is read and written.
  Tensor in_out(const Array& x, Form form = Form::dense);
  /// A tensor whose elements must all be written. Floating ones start as NaN.
  Tensor output(DType dtype, const Dims& shape, Form form = Form::dense);

  /// Waits for `stream`, and fails unless `out` holds `expected`, its guards are intact, and the
  /// inputs are unchanged. `call` names the op and its options in the message.
  void expect(const std::string& call, const Tensor& out, const Array& expected);
  /// The same, for an output whose elements are unspecified.
  void expect_guards(const std::string& call, const Tensor& out);

  /// Whether f32 products may be computed in TF32.
  bool tensor_cores() const;

  const Device device;
  const Stream stream;  ///< Stream 0.

 private:
  enum class Role { input, in_out, output };
  struct Operand {
    Tensor tensor;
    Role role;
    Bytes bytes;  ///< The whole buffer, as uploaded.
  };

  Tensor place(const Array& x, Form form, Role role);
  void check(const std::string& call, const Tensor& out, const Array* expected);
  [[noreturn]] void report(const std::string& call, const Tensor& out,
                           const std::string& problem) const;

  std::vector<Operand> operands_;
  bool checked_ = false;
  std::uint64_t state_ = 0;
};

/// Bytes with no short period, which differ from one `salt` to another.
Bytes pattern(std::size_t size, int salt = 0);
/// A new buffer that holds `bytes` by the time this returns.
Buffer buffer_of(const Stream& stream, const Bytes& bytes);
/// Fails unless the bytes are equal.
void expect_bytes(const std::string& what, const Bytes& got, const Bytes& expected);
/// Waits for `stream`, and fails unless `buffer` holds `expected`.
void expect_bytes(const std::string& what, const Stream& stream, const Buffer& buffer,
                  const Bytes& expected);

/// Holds back a stream's later work until it is opened or destroyed. While it is shut, do nothing
/// that waits for that stream, such as a transfer of ordinary memory.
class Gate {
 public:
  explicit Gate(const Stream& stream);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  void open();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace backplane::conformance
