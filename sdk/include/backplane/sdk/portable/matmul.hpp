#pragma once

#include <backplane/device_context.hpp>
#include <backplane/sdk/portable/launcher.hpp>
#include <backplane/sdk/product.hpp>

namespace backplane::sdk::portable {

/// A whole matmul, in any dtypes and layouts. Each thread has 4 by 4 elements of the output.
///
/// With an alpha of 0 it does only what comes after the product, so a backend that multiplies with
/// a library can finish with it.
class Matmul {
 public:
  Matmul(Compiler& compiler, const Product& op)
      : op_(op),
        batch_(op.out.shape, detail::first_axes(op.out.rank() - 2),
               {op.out.strides, op.a.strides, op.b.strides, op.bias.value_or(op.out).strides}),
        walk_words_(detail::walk_words(batch_)),
        launcher_(compiler, detail::Source::product,
                  {detail::word_of(op.out.dtype), detail::word_of(op.a.dtype),
                   detail::word_of(op.b.dtype)},
                  {4, 20 + walk_words_.size(), op.out.dtype == DType::f64},
                  [&] { return body(); }) {}

  /// Whether there is a bias or an activation.
  bool has_epilogue() const { return op_.bias || op_.activation != Activation::none; }

  /// Without `finishes`, it leaves those two out.
  void operator()(bp_queue queue, const bp_launch& launch, double alpha, double beta,
                  bool finishes = true) const {
    const std::int64_t threads =
        batch_.count * detail::divide_up(op_.m, 4) * detail::divide_up(op_.n, 4);
    const auto bits = [&](double value) {
      return static_cast<std::int64_t>(
          primitives::bits_of({BP_SCALAR_F64, {.f64 = value}}, wide()));
    };
    const bool adds_bias = finishes && op_.bias;
    detail::Arguments arguments;
    for (const bp_address& address :
         {launch.outputs[0], launch.inputs[op_.a_input], launch.inputs[op_.b_input],
          adds_bias ? launch.inputs[2] : bp_address{}})
      arguments.add_memory(address);
    arguments.add({threads, op_.m, op_.n, alpha == 0 ? 0 : op_.k, bits(alpha), bits(beta),
                   adds_bias ? 1 : 0,
                   static_cast<std::int64_t>(finishes ? op_.activation : Activation::none)});
    for (const Operand* matrix : {&op_.out, &op_.a, &op_.b, op_.bias ? &*op_.bias : &op_.out})
      arguments.add({matrix->strides[matrix->rank() - 2], matrix->strides.back()});
    arguments.add(walk_words_);
    launcher_(queue, threads, std::move(arguments));
  }

 private:
  DType wide() const { return primitives::computed_in(op_.out.dtype); }

  std::string body() const {
    using namespace detail;
    const auto read = [&](DType dtype, const char* memory, const char* offset) {
      return cast_of(wide(), dtype, element(dtype, memory, offset));
    };
    const auto real = [&](double value) {
      return constant(wide(), primitives::bits_of({BP_SCALAR_F64, {.f64 = value}}, wide()));
    };
    static_assert(static_cast<int>(Activation::gelu_tanh) == 5);
    return filled(R"(if (thread >= W(4)) return;
const i64 m = W(5), n = W(6), depth = W(7), down = (m + 3) / 4, across = (n + 3) / 4;
// A thread's columns are spread out, so that neighbouring threads read neighbouring memory.
const i64 column = thread % across, row = thread / across % down * 4;
{offsets}i64 rows[4], columns[4];
{T} sums[16];
for (i32 i = 0; i < 4; ++i) {
  rows[i] = at1 + (row + i < m ? row + i : row) * W(14);
  columns[i] = at2 + (column + i * across < n ? column + i * across : column) * W(17);
}
for (i32 i = 0; i < 16; ++i) sums[i] = 0;
// A long sum is added up in parts, which keeps its last digits.
for (i64 start = 0; start < depth; start += 512) {
  {T} parts[16];
  for (i32 i = 0; i < 16; ++i) parts[i] = 0;
  for (i64 k = start; k < start + 512 && k < depth; ++k) {
    {T} a[4], b[4];
    for (i32 i = 0; i < 4; ++i) {
      a[i] = {a};
      b[i] = {b};
    }
    for (i32 i = 0; i < 16; ++i) parts[i] = fma(a[i / 4], b[i % 4], parts[i]);
  }
  for (i32 i = 0; i < 16; ++i) sums[i] += parts[i];
}
const {T} alpha = {alpha}, beta = {beta};
for (i32 i = 0; i < 16; ++i) {
  const i64 r = row + i / 4, c = column + i % 4 * across, at = at0 + r * W(12) + c * W(13);
  if (r >= m || c >= n) continue;
  {T} x = depth > 0 ? alpha * sums[i] : 0;
  if (beta != 0) x += beta * {old};
  if (W(10) != 0) x += {bias};
  if (W(11) == 1) x = x <= 0 ? 0 : x;
  if (W(11) == 2) x = tanh(x);
  if (W(11) == 3) x = 1 / (1 + exp(-x));
  if (W(11) == 4) x *= erfc(x * {root}) / 2;
  if (W(11) == 5) x /= 1 + exp(-x * ({linear} + {cubic} * x * x));
  AT({Out}, m0)[at] = {result};
}
)",
                  {{"offsets", offsets_at("at", "thread / across / down", 20, 4)},
                   {"a", read(op_.a.dtype, "m1", "rows[i] + k * W(15)")},
                   {"b", read(op_.b.dtype, "m2", "columns[i] + k * W(16)")},
                   {"old", read(op_.out.dtype, "m0", "at")},
                   {"bias", read(op_.out.dtype, "m3", "at3 + r * W(18) + c * W(19)")},
                   {"alpha", from_bits(wide(), "W(8)")},
                   {"beta", from_bits(wide(), "W(9)")},
                   {"root", real(-0.7071067811865476)},
                   {"linear", real(1.5957691216057308)},
                   {"cubic", real(0.07135481627260025)},
                   {"result", cast_of(op_.out.dtype, wide(), "x")},
                   {"Out", type_of(op_.out.dtype)},
                   {"T", type_of(wide())}});
  }

  Product op_;
  detail::Walk batch_;
  std::vector<std::int64_t> walk_words_;
  detail::Launcher launcher_;
};

namespace detail {

class MatmulKernel final : public Kernel {
 public:
  MatmulKernel(Compiler& compiler, const Product& op) : matmul_(compiler, op) {}

  void launch(bp_queue queue, const bp_launch& launch) override {
    matmul_(queue, launch, launch.scalars[0].value.f64, launch.scalars[1].value.f64);
  }

 private:
  Matmul matmul_;
};

}  // namespace detail
}  // namespace backplane::sdk::portable
