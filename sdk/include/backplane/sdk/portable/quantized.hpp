#pragma once

#include <backplane/device_context.hpp>
#include <backplane/sdk/kernel_setup.hpp>
#include <backplane/sdk/portable/launcher.hpp>
#include <backplane/sdk/transformer.hpp>

namespace backplane::sdk::portable::detail {

/// How a source reads run `run` of 32 numbers from the weights at `row`.
struct RunSource {
  std::string start;   ///< Statements, once for the run.
  std::string number;  ///< Its number `j`.
};

inline RunSource run_source(BlockFormat format, DType dtype) {
  const std::string bytes = std::to_string(block_size(format).elements);
  const std::string small =
      "BP_GLOBAL u8* b = row + run * " + bytes + ";\nconst f32 d = HALF(0);\n";
  const std::string large =
      "BP_GLOBAL u8* b = row + run / 8 * " + bytes + ";\nconst i32 r = (i32)(run % 8);\n";
  const std::string six_bits =
      large + R"(const i32 s = b[4 + r % 4], t = b[8 + r % 4], u = b[12 + r % 4];
const f32 d = HALF(0) * (r < 4 ? s & 63 : (u & 15) | s >> 6 << 4);
const f32 m = HALF(2) * (r < 4 ? t & 63 : u >> 4 | t >> 6 << 4);
)";
  const std::string four = "(b[" + bytes + " - 16 + j % 16] >> j / 16 * 4 & 15)";
  const std::string five = "(" + four + " | (b[" + bytes + " - 20 + j / 8] >> j % 8 & 1) << 4)";
  const std::string shared = "(b[" + bytes + " - 128 + r / 2 * 32 + j] >> r % 2 * 4 & 15)";
  const std::string with_minimum = small + "const f32 m = HALF(2);\n";
  switch (format) {
    case BlockFormat::none: break;
    case BlockFormat::q4_0: return {small, "d * (" + four + " - 8)"};
    case BlockFormat::q4_1: return {with_minimum, "d * " + four + " + m"};
    case BlockFormat::q5_0: return {small, "d * (" + five + " - 16)"};
    case BlockFormat::q5_1: return {with_minimum, "d * " + five + " + m"};
    case BlockFormat::q8_0: return {small, "d * (i8)b[2 + j]"};
    case BlockFormat::q4_k: return {six_bits, "d * " + shared + " - m"};
    case BlockFormat::q5_k:
      return {six_bits, "d * (" + shared + " | (b[16 + j] >> r & 1) << 4) - m"};
    case BlockFormat::q6_k:
      return {large +
                  "const f32 d = HALF(208) * (i8)b[192 + 2 * r];\n"
                  "const f32 e = HALF(208) * (i8)b[193 + 2 * r];\n",
              "(j < 16 ? d : e) * (((b[r / 4 * 64 + r % 2 * 32 + j] >> r % 4 / 2 * 4 & 15) | "
              "(b[128 + r / 4 * 32 + j] >> r % 4 * 2 & 3) << 4) - 32)"};
  }
  return {"", cast_of(DType::f32, dtype, element(dtype, "row", "run * 32 + j"))};
}

/// A `quantized_matmul` in two steps. Neighbouring threads take neighbouring runs of a row of
/// weights, and then one thread adds their sums.
class QuantizedMatmulKernel final : public Kernel {
 public:
  QuantizedMatmulKernel(Compiler& compiler, const QuantizedProduct& op)
      : compiler_(compiler),
        op_(op),
        origin_(sdk::detail::fault_code_of("quantized_matmul")),
        walk_words_(
            walk_words(Walk(op.out.shape, first_axes(op.out.rank() - 1),
                            {op.out.strides, op.x.strides, op.experts.value_or(op.out).strides}))),
        parts_(std::max<std::int64_t>(
            std::min({(1 << 23) / op.out.count(), op.k / 32, std::int64_t{32}}), 1)),
        multiply_(
            compiler, Source::quantized_product,
            {word_of(op.x.dtype), word_of(op.weights.dtype), static_cast<std::int64_t>(op.format)},
            {5, 15 + walk_words_.size()}, [&] { return multiplying(); }),
        add_(compiler, Source::quantized_sum, {word_of(op.out.dtype)}, {2, 6 + walk_words_.size()},
             [&] { return adding(); }) {}

  std::uint64_t scratch_bytes() const override { return op_.out.count() * parts_ * sizeof(float); }

  void launch(bp_queue queue, const bp_launch& launch) override {
    const std::int64_t results = op_.out.count();
    const Dims& strides = op_.weights.strides;
    const auto size = static_cast<std::int64_t>(size_of(op_.weights.dtype));
    Arguments first;
    for (const bp_address& address : {launch.scratch, launch.inputs[0], launch.inputs[1],
                                      op_.experts ? launch.inputs[2] : bp_address{},
                                      op_.experts ? compiler_.fault_record(queue) : bp_address{}})
      first.add_memory(address);
    first.add({results * parts_, parts_, op_.n, op_.k, op_.x.strides.back(),
               strides[strides.size() - 2] * size, strides[0] * size, op_.weights.shape[0],
               op_.experts ? static_cast<std::int64_t>(size_of(op_.experts->dtype)) : 0, origin_});
    first.add(walk_words_);
    multiply_(queue, results * parts_, std::move(first));

    Arguments second;
    second.add_memory(launch.outputs[0]);
    second.add_memory(launch.scratch);
    second.add({results, parts_, op_.n, op_.out.strides.back()});
    second.add(walk_words_);
    add_(queue, results, std::move(second));
  }

 private:
  std::string multiplying() const {
    const RunSource run = run_source(op_.format, op_.weights.dtype);
    return filled(R"(#define HALF(at) widen_f16((f16)(b[at] | b[at + 1] << 8))
if (thread >= W(5)) return;
const i64 result = thread / W(6), depth = W(8);
{offsets}i64 matrix = W(13) == 0 ? 0 : W(13) == 4 ? AT(i32, m3)[at2] : AT(i64, m3)[at2];
if (matrix < 0 || matrix >= W(12)) {
  report(m4, W(14), matrix, W(12));
  return;
}
BP_GLOBAL u8* row = m2 + matrix * W(11) + result % W(7) * W(10);
f32 sum = 0;
for (i64 run = thread % W(6); run * 32 < depth; run += W(6)) {
{start}  f32 own = 0;
  for (i32 j = 0; j < 32{within}; ++j) own = fma((f32)({number}), {x}, own);
  sum += own;
}
AT(f32, m0)[thread] = sum;
)",
                  {{"offsets", offsets_at("at", "result / W(7)", 15, 3)},
                   {"start", run.start},
                   {"within", op_.format == BlockFormat::none ? " && run * 32 + j < depth" : ""},
                   {"number", run.number},
                   {"x", cast_of(DType::f32, op_.x.dtype,
                                 element(op_.x.dtype, "m1", "at1 + (run * 32 + j) * W(9)"))}});
  }

  std::string adding() const {
    return filled(R"(if (thread >= W(2)) return;
{offsets}f32 sum = 0;
for (i64 part = 0; part < W(3); ++part) sum += AT(f32, m1)[thread * W(3) + part];
AT({Out}, m0)[at0 + thread % W(4) * W(5)] = {result};
)",
                  {{"offsets", offsets_at("at", "thread / W(4)", 6, 3)},
                   {"Out", type_of(op_.out.dtype)},
                   {"result", cast_of(op_.out.dtype, DType::f32, "sum")}});
  }

  Compiler& compiler_;
  QuantizedProduct op_;
  std::int64_t origin_;
  std::vector<std::int64_t> walk_words_;  ///< Over the rows of the output, `x` and the experts.
  std::int64_t parts_;                    ///< The threads that share a sum.
  Launcher multiply_, add_;
};

}  // namespace backplane::sdk::portable::detail
