#pragma once

#include <backplane/device_context.hpp>
#include <backplane/primitives/folds.hpp>
#include <backplane/sdk/loop.hpp>
#include <backplane/sdk/portable/program.hpp>

namespace backplane::sdk::portable::detail {

/// Several threads share each output, and leave partial results in the scratch memory. Each further
/// pass leaves fewer, and the last writes the output.
class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(Compiler& compiler, const primitives::ReduceCall& call)
      : program_(compiler, call, 2),
        leader_(primitives::detail::leading_strides(call)),
        kept_(call.shape, in_memory_order(call.kept, leader_), program_.walked()),
        folded_(call.shape,
                call.gives_position() ? call.folded : in_memory_order(call.folded, leader_),
                program_.walked()),
        walk_words_(walk_words(kept_, folded_)),
        goes_across_(primitives::detail::least_stride(call.shape, leader_, call.kept) <
                     primitives::detail::least_stride(call.shape, leader_, call.folded)),
        launcher_(compiler, Source::reduce, variant(call),
                  {program_.memory_count(), program_.next_word() + 4 + walk_words_.size(),
                   program_.uses_f64() || call.outputs[0].dtype == DType::f64},
                  [&] { return body(call); }) {
    constexpr std::int64_t per_thread = 64;
    constexpr std::int64_t enough_threads = 1 << 16;
    scratch_.reserve(launcher_.spill_bytes());
    for (std::int64_t count = folded_.count; passes_.empty() || count > 1;) {
      const std::int64_t parts = std::max<std::int64_t>(
          std::min(divide_up(count, per_thread), enough_threads / kept_.count), 1);
      passes_.push_back({count, parts, scratch_.reserve(parts > 1 ? kept_.count * parts * 16 : 0)});
      count = parts;
    }
  }

  std::uint64_t scratch_bytes() const override { return scratch_.size(); }

  void launch(bp_queue queue, const bp_launch& launch) override {
    for (std::size_t i = 0; i < passes_.size(); ++i) {
      const Pass& pass = passes_[i];
      Arguments arguments =
          program_.arguments(queue, launch,
                             {moved(launch.scratch, i > 0 ? passes_[i - 1].offset : 0),
                              moved(launch.scratch, pass.offset)});
      arguments.add({kept_.count, pass.parts, pass.count, i > 0 ? 2 : goes_across_ ? 1 : 0});
      arguments.add(walk_words_);
      launcher_(queue, kept_.count * pass.parts, std::move(arguments), launch.scratch);
    }
  }

 private:
  struct Pass {
    std::int64_t count, parts;  ///< What each output has before it, and after.
    std::uint64_t offset;       ///< Of its partial results.
  };

  std::vector<std::int64_t> variant(const primitives::ReduceCall& call) const {
    std::vector<std::int64_t> words = program_.variant();
    words.insert(words.end(), {call.kind, word_of(call.outputs[0].dtype)});
    return words;
  }

  /// Statements that fold `value`, which is at `place`, into `total`.
  static std::string fold(const primitives::ReduceCall& call) {
    const DType dtype = call.accumulator;
    if (call.kind == BP_REDUCE_SUM && is_floating(dtype)) {
      // Kahan's sum, which carries its rounding error along.
      return "const {T} term = value - error, sum = total + term;\n"
             "error = sum - sum == 0 ? sum - total - term : 0;\ntotal = sum;\n";
    }
    if (call.kind <= BP_REDUCE_PROD)
      return "total = " +
             arithmetic(primitives::detail::opcode_of_fold(call.kind), dtype, "total", "value") +
             ";\n";
    return filled(
        R"(const bool ties = value == total || (value != value && total != total);
if (best < 0 || (ties ? place < best : value != value || value {beats} total)) { total = value; best = place; }
)",
        {{"beats", call.kind == BP_REDUCE_MIN || call.kind == BP_REDUCE_ARGMIN ? "<" : ">"}});
  }

  std::string body(const primitives::ReduceCall& call) const {
    const std::size_t base = program_.next_word();
    const std::size_t operands = kept_.strides.size();
    const DType out = call.outputs[0].dtype;
    return filled(
        R"(const i64 outputs = W({base}), parts = W({base} + 1), count = W({base} + 2);
// Neighbouring threads read neighbouring memory.
const bool goes_across = W({base} + 3) == 1, reads_parts = W({base} + 3) == 2;
if (thread >= outputs * parts) return;
const i64 output = goes_across ? thread % outputs : thread / parts;
const i64 part = goes_across ? thread / outputs : thread % parts;
{kept}{T} total = {start}, error = 0;
i64 best = -1;
for (i64 i = part; i < count; i += parts) {
{T} value;
i64 place = i;
if (reads_parts) {
  value = AT({T}, {from} + 16 * (output * count + i))[0];
  place = AT(i64, {from} + 16 * (output * count + i))[1];
} else {
{folded}{program}value = result0;
}
{fold}}
if (parts > 1) {
  AT({T}, {to} + 16 * (output * parts + part))[0] = total;
  AT(i64, {to} + 16 * (output * parts + part))[1] = best;
} else {
  AT({Out}, m0)[start0] = {result};
}
)",
        {{"kept", offsets_at("start", "output", base + 4, operands)},
         {"folded", offsets_at("at", "i", base + 4, operands, true)},
         {"program", program_.source("start{k} + at{k}")},
         {"fold", fold(call)},
         {"start", call.kind == BP_REDUCE_PROD ? "1" : "0"},
         {"result", call.gives_position() ? "best" : cast_of(out, call.accumulator, "total")},
         {"from", "m" + std::to_string(program_.memory_count() - 2)},
         {"to", "m" + std::to_string(program_.memory_count() - 1)},
         {"base", std::to_string(base)},
         {"Out", type_of(out)},
         {"T", type_of(call.accumulator)}});
  }

  ProgramPart program_;
  Dims leader_;
  Walk kept_, folded_;
  std::vector<std::int64_t> walk_words_;
  bool goes_across_;
  Launcher launcher_;
  std::vector<Pass> passes_;
  ScratchPlan scratch_;
};

}  // namespace backplane::sdk::portable::detail
