#include "harness.hpp"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <mutex>

#include "received.hpp"

namespace backplane::conformance {
namespace {

/// Wide enough to keep a dense operand aligned for any vector path.
constexpr std::size_t guard_size = 256;
// They differ so that an op which runs past both ends, copying guard to guard, is caught.
constexpr std::uint8_t input_guard = 0xff;
constexpr std::uint8_t output_guard = 0xa5;

/// SplitMix64.
std::uint64_t next_random(std::uint64_t& state) {
  std::uint64_t z = state += 0x9e3779b97f4a7c15U;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
  z = (z ^ z >> 27) * 0x94d049bb133111ebU;
  return z ^ z >> 31;
}

Dims strides_of(const Dims& shape, Form form) {
  const std::size_t rank = shape.size();
  std::vector<std::size_t> inner_first;
  for (std::size_t axis = rank; axis-- > 0;) inner_first.push_back(axis);
  if (form == Form::transposed && rank >= 2) std::swap(inner_first[0], inner_first[1]);
  if (form == Form::reversed) std::reverse(inner_first.begin(), inner_first.end());
  if (form == Form::channels_last && rank >= 3) {
    std::rotate(inner_first.begin(), inner_first.end() - 2, inner_first.end() - 1);
  }
  Dims strides = shape;
  std::int64_t step = form == Form::gapped ? 2 : 1;
  for (const std::size_t axis : inner_first) {
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
    if (form == Form::padded || form == Form::gapped) step += 3;
  }
  return strides;
}

/// Writes a NaN that no op produces, which tells an unwritten element from a computed NaN.
void store_unwritten(std::uint8_t* at, DType dtype) {
  const std::uint16_t half = dtype == DType::f16 ? 0x7ea5 : 0x7fe5;
  const std::uint32_t single = 0x7fe5a5a5;
  const std::uint64_t twice = 0x7ffda5a5a5a5a5a5;
  if (size_of(dtype) == 2) std::memcpy(at, &half, 2);
  if (size_of(dtype) == 4) std::memcpy(at, &single, 4);
  if (size_of(dtype) == 8) std::memcpy(at, &twice, 8);
}

std::string text_of(double value, int digits = 17) {
  char text[32];
  std::snprintf(text, sizeof text, "%.*g", digits, value);
  return text;
}

std::string text_of(const Tensor& tensor) {
  return std::string(to_string(tensor.dtype())) + " " + to_string(tensor.shape()) + " strides " +
         to_string(tensor.strides()) + " offset " + std::to_string(tensor.offset());
}

Dims index_of(std::size_t position, const Dims& shape) {
  Dims index = shape;
  auto rest = static_cast<std::int64_t>(position);
  for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
    index[axis] = rest % shape[axis];
  }
  return index;
}

/// Whether some number within `error` of `value` rounds to `got`, or both have underflowed.
bool is_close(DType dtype, double got, double value, double error) {
  if (std::isnan(value)) return std::isnan(got);
  if (std::isinf(value) || !std::isfinite(error)) error = 0;
  if (round_to(dtype, value - error) <= got && got <= round_to(dtype, value + error)) return true;
  const double least_normal = dtype == DType::f64 ? 0x1p-1022 : 0x1p-126;
  return value != 0 && std::abs(value) < least_normal && std::abs(got) <= least_normal;
}

/// What is wrong with the element at `at`; empty if nothing is.
std::string mismatch(const std::uint8_t* at, const Array& expected, std::size_t i) {
  const DType dtype = expected.dtype;
  if (!expected.integers.empty()) {
    const std::int64_t got = load_integer(at, dtype);
    if (got == expected.integers[i]) return {};
    return "got " + std::to_string(got) + ", expected " + std::to_string(expected.integers[i]);
  }
  const double got =
      is_floating(dtype) ? load_float(at, dtype) : static_cast<double>(load_integer(at, dtype));
  if (is_close(dtype, got, expected.values[i], expected.errors[i])) return {};
  const double error = expected.errors[i];
  return "got " + text_of(got) + ", expected " + text_of(expected.values[i]) +
         (error > 0 ? " within " + text_of(error, 3) : "") + ", rounded to the dtype" +
         (std::isnan(got) ? " (the bytes between and round an input's elements are NaN)" : "");
}

Bytes bytes_of(const Stream& stream, const Buffer& buffer) {
  Bytes bytes(buffer.size());
  stream.download(bytes, buffer);
  return bytes;
}

/// The first difference between two equally long runs of bytes; empty if there is none.
std::string difference(const Bytes& got, const Bytes& expected) {
  if (got == expected) return {};
  const auto [left, right] = std::mismatch(got.begin(), got.end(), expected.begin());
  return "byte " + std::to_string(left - got.begin()) + " of " + std::to_string(got.size()) +
         " is " + std::to_string(*left) + ", expected " + std::to_string(*right);
}

}  // namespace

Form after(Form form, int steps) {
  return static_cast<Form>((static_cast<int>(form) + steps) % std::ssize(all_forms));
}

std::vector<Forms> form_mixtures() {
  std::vector<Forms> result(std::begin(all_forms), std::end(all_forms));
  for (const Form form : all_forms) result.emplace_back(form, after(form, 2), after(form, 3));
  return result;
}

Bench::Bench(Device opened) : device(std::move(opened)), stream(device.stream()) {
  forget_received();
}

Array Bench::random(DType dtype, const Dims& shape, double low, double high) {
  Array out(dtype, shape);
  for (double& value : out.values) {
    const double fraction = static_cast<double>(next_random(state_) >> 11) * 0x1p-53;
    value = round_to(dtype, low + fraction * (high - low));
  }
  return out;
}

Array Bench::integers(DType dtype, const Dims& shape, int low, int high) {
  Array out(dtype, shape);
  for (double& value : out.values) {
    value = round_to(dtype, low + static_cast<int>(next_random(state_) >> 33) % (high - low + 1));
  }
  return out;
}

Tensor Bench::input(const Array& x, Form form) { return place(x, form, Role::input); }
Tensor Bench::in_out(const Array& x, Form form) { return place(x, form, Role::in_out); }
Tensor Bench::output(DType dtype, const Dims& shape, Form form) {
  return place(Array(dtype, shape), form, Role::output);
}

Tensor Bench::place(const Array& x, Form form, Role role) {
  if (std::exchange(checked_, false)) {
    operands_.clear();
    forget_received();
  }
  const Layout layout{x.dtype, x.shape, strides_of(x.shape, form)};
  const std::size_t width = size_of(x.dtype);
  const std::size_t offset = guard_size + (form == Form::offset ? width : 0);
  Bytes bytes(offset + layout.extent() + guard_size,
              role == Role::input ? input_guard : output_guard);
  const std::vector<std::size_t> positions = positions_of(layout.shape, layout.strides);
  for (std::size_t i = 0; i < positions.size(); ++i) {
    std::uint8_t* at = &bytes[offset + positions[i] * width];
    if (role != Role::output) {
      store(at, x, i);
    } else if (is_floating(x.dtype)) {
      store_unwritten(at, x.dtype);
    }
  }
  const Buffer buffer = stream.allocate(bytes.size());
  stream.upload(buffer, bytes);
  operands_.push_back({Tensor(buffer, layout, offset), role, std::move(bytes)});
  return operands_.back().tensor;
}

void Bench::expect(const std::string& call, const Tensor& out, const Array& expected) {
  require(out.dtype() == expected.dtype && out.shape() == expected.shape,
          call + ": the case expects another dtype or shape than " + text_of(out));
  check(call, out, &expected);
}

void Bench::expect_guards(const std::string& call, const Tensor& out) { check(call, out, nullptr); }

void Bench::check(const std::string& call, const Tensor& out, const Array* expected) {
  const auto placed = std::find_if(operands_.begin(), operands_.end(), [&](const Operand& operand) {
    return operand.tensor.buffer() == out.buffer();
  });
  require(placed != operands_.end(), call + ": the output is not an operand of the current call");

  Bytes bytes = bytes_of(stream, out.buffer());
  const std::size_t width = size_of(out.dtype());
  const bool starts_unwritten = placed->role == Role::output && is_floating(out.dtype());
  const std::vector<std::size_t> positions = positions_of(out.shape(), out.strides());
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const std::size_t at = out.offset() + positions[i] * width;
    if (expected != nullptr) {
      std::string problem = mismatch(&bytes[at], *expected, i);
      if (starts_unwritten && std::memcmp(&bytes[at], &placed->bytes[at], width) == 0) {
        problem = "got the NaN that was there before, expected " + text_of(expected->values[i]);
      }
      if (!problem.empty()) {
        report(call, out, "at " + to_string(index_of(i, out.shape())) + " " + problem);
      }
    }
    // With the elements put back, any difference that remains is in a guard.
    std::memcpy(&bytes[at], &placed->bytes[at], width);
  }
  if (const std::string problem = difference(bytes, placed->bytes); !problem.empty()) {
    report(call, out, "wrote outside the output: " + problem);
  }

  for (const Operand& operand : operands_) {
    if (operand.role != Role::input) continue;
    const std::string problem =
        difference(bytes_of(stream, operand.tensor.buffer()), operand.bytes);
    if (!problem.empty()) {
      report(call, out, "changed the input " + text_of(operand.tensor) + ": " + problem);
    }
  }
  checked_ = true;
}

void Bench::report(const std::string& call, const Tensor& out, const std::string& problem) const {
  std::string message = call + ": " + problem;
  if (const std::string launches = received(); !launches.empty()) fail(message + launches);
  for (const Operand& operand : operands_) {
    const char* role = operand.role == Role::input    ? "input"
                       : operand.role == Role::in_out ? "input and output"
                                                      : "output";
    message += std::string("\n  ") + role + " " + text_of(operand.tensor);
    if (operand.tensor.buffer() == out.buffer()) message += " (checked)";
  }
  fail(message);
}

bool Bench::tensor_cores() const {
  const auto& options = device.option().options;
  const auto found = options.find("tensor_cores");
  return found != options.end() && found->second == "true";
}

Bytes pattern(std::size_t size, int salt) {
  Bytes bytes(size);
  auto state = static_cast<std::uint64_t>(salt);
  for (std::size_t at = 0; at < size; at += 8) {
    const std::uint64_t word = next_random(state);
    std::memcpy(&bytes[at], &word, std::min<std::size_t>(8, size - at));
  }
  return bytes;
}

Buffer buffer_of(const Stream& stream, const Bytes& bytes) {
  Buffer buffer = stream.allocate(bytes.size());
  stream.upload(buffer, bytes);
  stream.synchronize();
  return buffer;
}

void expect_bytes(const std::string& what, const Bytes& got, const Bytes& expected) {
  require(got.size() == expected.size(), what + ": got " + std::to_string(got.size()) +
                                             " bytes, expected " + std::to_string(expected.size()));
  const std::string problem = difference(got, expected);
  require(problem.empty(), what + ": " + problem);
}

void expect_bytes(const std::string& what, const Stream& stream, const Buffer& buffer,
                  const Bytes& expected) {
  expect_bytes(what, bytes_of(stream, buffer), expected);
}

struct Gate::State {
  std::mutex mutex;
  std::condition_variable changed;
  bool is_open = false;
};

Gate::Gate(const Stream& stream) : state_(std::make_shared<State>()) {
  stream.enqueue([state = state_] {
    std::unique_lock lock(state->mutex);
    state->changed.wait(lock, [&] { return state->is_open; });
  });
}

void Gate::open() {
  const std::lock_guard lock(state_->mutex);
  state_->is_open = true;
  state_->changed.notify_all();
}

}  // namespace backplane::conformance
