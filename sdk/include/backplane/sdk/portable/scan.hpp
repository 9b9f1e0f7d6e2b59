#pragma once

#include <backplane/device_context.hpp>
#include <backplane/primitives/folds.hpp>
#include <backplane/sdk/loop.hpp>
#include <backplane/sdk/portable/launcher.hpp>

namespace backplane::sdk::portable::detail {

/// Each thread has a chunk of a row. The chunks' totals are a shorter row, the next level, which is
/// scanned in the same way. Then each chunk starts from the result of those before it.
class ScanKernel final : public Kernel {
 public:
  ScanKernel(Compiler& compiler, const primitives::ScanCall& call)
      : call_(call),
        accumulator_(primitives::accumulator_of(call.x.dtype, call.out.dtype)),
        rows_(call.x.shape, in_memory_order(first_axes(call.x.rank() - 1), call.x.strides),
              {call.out.strides, call.x.strides}),
        walk_words_(walk_words(rows_)),
        launcher_(compiler, Source::scan,
                  {call.kind, word_of(call.out.dtype), word_of(call.x.dtype)},
                  {4, 10 + walk_words_.size(),
                   call.x.dtype == DType::f64 || call.out.dtype == DType::f64},
                  [&] { return body(); }) {
    levels_.push_back({call.x.shape.back(), 0});
    while (levels_.back().length > chunk) {
      const std::int64_t length = divide_up(levels_.back().length, chunk);
      levels_.push_back({length, scratch_.reserve(rows_.count * length * size_of(accumulator_))});
    }
  }

  std::uint64_t scratch_bytes() const override { return scratch_.size(); }

  void launch(bp_queue queue, const bp_launch& launch) override {
    const auto run = [&](std::size_t level, bool only_totals) {
      Arguments arguments;
      arguments.add_memory(launch.outputs[0]);
      arguments.add_memory(launch.inputs[0]);
      arguments.add_memory(moved(launch.scratch, levels_[level].offset));
      arguments.add_memory(
          moved(launch.scratch, levels_[std::min(level + 1, levels_.size() - 1)].offset));
      arguments.add({rows_.count, levels_[level].length, level > 0 ? 1 : 0, only_totals ? 1 : 0,
                     call_.out.strides.back(), call_.x.strides.back()});
      arguments.add(walk_words_);
      launcher_(queue, rows_.count * divide_up(levels_[level].length, chunk), std::move(arguments));
    };
    for (std::size_t level = 0; level + 1 < levels_.size(); ++level) run(level, true);
    for (std::size_t level = levels_.size(); level-- > 0;) run(level, false);
  }

 private:
  static constexpr std::int64_t chunk = 32;

  struct Level {
    std::int64_t length;
    std::uint64_t offset;  ///< In the scratch memory, for all but the first.
  };

  std::string body() const {
    const int opcode = primitives::detail::opcode_of_fold(call_.kind);
    return filled(
        R"(const i64 rows = W(4), length = W(5), chunks = (length + {chunk} - 1) / {chunk};
const bool is_upper = W(6) != 0, only_totals = W(7) != 0;
if (thread >= rows * chunks) return;
const i64 row = thread % rows, chunk = thread / rows, first = chunk * {chunk};
{offsets}const bool carries = chunk > 0 && !only_totals;
const {T} before = carries ? AT({T}, m3)[thread - rows] : 0;
{T} total = 0;
for (i64 i = first; i < first + {chunk} && i < length; ++i) {
  {T} value;
  if (is_upper) {
    value = AT({T}, m2)[i * rows + row];
  } else {
    const {X} x = {element};
    value = {widened};
  }
  total = i == first ? value : {add};
  const {T} result = carries ? {carry} : total;
  if (only_totals) continue;
  if (is_upper) AT({T}, m2)[i * rows + row] = result;
  else AT({Out}, m0)[at0 + i * W(8)] = {narrowed};
}
if (only_totals) AT({T}, m3)[thread] = total;
)",
        {{"offsets", offsets_at("at", "row", 10, 2)},
         {"element", element(call_.x.dtype, "m1", "at1 + i * W(9)")},
         {"widened", cast_of(accumulator_, call_.x.dtype, "x")},
         {"narrowed", cast_of(call_.out.dtype, accumulator_, "result")},
         {"add", arithmetic(opcode, accumulator_, "total", "value")},
         {"carry", arithmetic(opcode, accumulator_, "before", "total")},
         {"chunk", std::to_string(chunk)},
         {"X", type_of(call_.x.dtype)},
         {"Out", type_of(call_.out.dtype)},
         {"T", type_of(accumulator_)}});
  }

  primitives::ScanCall call_;
  DType accumulator_;
  Walk rows_;
  std::vector<std::int64_t> walk_words_;
  Launcher launcher_;
  std::vector<Level> levels_;
  ScratchPlan scratch_;
};

}  // namespace backplane::sdk::portable::detail
