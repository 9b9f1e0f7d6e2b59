#pragma once

#include <backplane/primitives/folds.hpp>
#include <backplane/sdk/kernel_setup.hpp>
#include <backplane/sdk/portable/sort.hpp>

namespace backplane::sdk::portable::detail {

/// The indices are sorted, unless they are unique. Then the first thread of each run of equal ones
/// combines all of its values, in their order.
class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(Compiler& compiler, const primitives::ScatterCall& call)
      : compiler_(compiler),
        call_(call),
        origin_(sdk::detail::fault_code_of(call.origin)),
        distinct_(distinct_rows(call.indices)),
        walk_(walk_of()),
        walk_words_(walk_words(walk_)),
        launcher_(compiler, Source::scatter,
                  {call.combine, word_of(call.out.dtype), word_of(call.values.dtype)},
                  {5, 14 + walk_words_.size(),
                   call.out.dtype == DType::f64 || call.values.dtype == DType::f64},
                  [&] { return body(); }) {
    const std::int64_t length = call.values.shape.back();
    if (!call.unique && length > 1) sorter_.emplace(compiler, distinct_, false, length, scratch_);
  }

  std::uint64_t scratch_bytes() const override { return scratch_.size(); }

  void launch(bp_queue queue, const bp_launch& launch) override {
    Arguments arguments;
    arguments.add_memory(launch.outputs[0]);
    arguments.add_memory(launch.inputs[0]);
    arguments.add_memory(launch.inputs[1]);
    arguments.add_memory(sorter_ ? (*sorter_)(queue, launch.inputs[0], launch.scratch)
                                 : bp_address{});
    arguments.add_memory(call_.drop ? bp_address{} : compiler_.fault_record(queue));
    arguments.add({walk_.count, call_.values.shape.back(), call_.out.shape.back(),
                   call_.out.strides.back(), call_.indices.strides.back(),
                   call_.values.strides.back(), call_.drop ? 0 : origin_, sorter_ ? 1 : 0,
                   call_.indices.dtype == DType::i64 ? 1 : 0});
    arguments.add(walk_words_);
    launcher_(queue, walk_.count, std::move(arguments));
  }

 private:
  /// Rows that repeat are sorted once.
  static Layout distinct_rows(Layout indices) {
    for (std::size_t axis = 0; axis + 1 < indices.rank(); ++axis) {
      if (indices.strides[axis] == 0) indices.shape[axis] = 1;
    }
    return indices;
  }

  /// Over the starts of the rows of the output, the indices, the values and the sorted items, and
  /// the place in a row.
  Walk walk_of() const {
    const std::size_t last = call_.values.rank() - 1;
    std::vector<Dims> strides{call_.out.strides, call_.indices.strides, call_.values.strides,
                              dense_strides(distinct_.shape), call_.out.strides};
    for (std::size_t axis = 0; axis <= last; ++axis) {
      if (distinct_.shape[axis] == 1) strides[3][axis] = 0;
      strides[4][axis] = axis == last ? 1 : 0;
    }
    for (std::size_t k = 0; k < 4; ++k) strides[k][last] = 0;
    return {call_.values.shape, in_memory_order(first_axes(last + 1), call_.values.strides),
            strides};
  }

  std::string combined() const {
    if (call_.combine == BP_COMBINE_REPLACE) return "total = value;\n";
    const DType dtype = call_.out.dtype;
    const DType wide = primitives::computed_in(dtype);
    return filled(
        "const {Wide} a = {a}, b = {b}, both = {both};\ntotal = {total};\n",
        {{"Wide", type_of(wide)},
         {"a", cast_of(wide, dtype, "total")},
         {"b", cast_of(wide, dtype, "value")},
         {"both", arithmetic(primitives::detail::opcode_of_fold(call_.combine - BP_COMBINE_ADD),
                             wide, "a", "b")},
         {"total", cast_of(dtype, wide, "both")}});
  }

  std::string body() const {
    return filled(R"(if (thread >= W(5)) return;
{offsets}const bool is_sorted = W(12) != 0;
BP_GLOBAL u64* items = AT(u64, m3) + 2 * at3;
if (is_sorted && at4 > 0 && items[2 * at4] == items[2 * at4 - 2]) return;
const i64 at = at1 + (is_sorted ? (i64)items[2 * at4 + 1] : at4) * W(9);
const i64 index = W(13) != 0 ? AT(i64, m1)[at] : AT(i32, m1)[at];
if ((u64)index >= (u64)W(7)) {
  if (W(11) != 0) report(m4, W(11), index, W(7));
  return;
}
{Out} total = {old};
i64 i = at4;
do {
const {Value} given = {element};
const {Out} value = {cast};
{combine}} while (is_sorted && ++i < W(6) && items[2 * i] == items[2 * at4]);
AT({Out}, m0)[at0 + index * W(8)] = total;
)",
                  {{"offsets", offsets_at("at", "thread", 14, 5)},
                   {"old", element(call_.out.dtype, "m0", "at0 + index * W(8)")},
                   {"element", element(call_.values.dtype, "m2",
                                       "at2 + (is_sorted ? (i64)items[2 * i + 1] : i) * W(10)")},
                   {"cast", cast_of(call_.out.dtype, call_.values.dtype, "given")},
                   {"combine", combined()},
                   {"Value", type_of(call_.values.dtype)},
                   {"Out", type_of(call_.out.dtype)}});
  }

  Compiler& compiler_;
  primitives::ScatterCall call_;
  std::int64_t origin_;
  Layout distinct_;
  Walk walk_;
  std::vector<std::int64_t> walk_words_;
  Launcher launcher_;
  ScratchPlan scratch_;
  std::optional<RowSorter> sorter_;
};

}  // namespace backplane::sdk::portable::detail
