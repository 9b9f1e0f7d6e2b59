#pragma once

#include <backplane/device_context.hpp>
#include <backplane/primitives/calls.hpp>
#include <backplane/sdk/loop.hpp>
#include <backplane/sdk/portable/launcher.hpp>

namespace backplane::sdk::portable::detail {

/// A merge sort in which each thread finds the place of one element. It sorts items of two u64: a
/// key that is ordered as the element is, and the element's index.
class RowSorter {
 public:
  /// Only the first `kept` items of each row come out. Rows are numbered in row-major order.
  RowSorter(Compiler& compiler, const Layout& x, bool descending, std::int64_t kept,
            ScratchPlan& scratch)
      : rows_(x.shape, first_axes(x.rank() - 1), {x.strides}),
        walk_words_(walk_words(rows_)),
        length_(x.shape.back()),
        stride_(x.strides.back()),
        kept_(kept),
        descending_(descending),
        sort_runs_(compiler, Source::sort_runs, {word_of(x.dtype)}, {2, 6 + walk_words_.size()},
                   [&] { return sort_runs(x.dtype); }),
        merge_runs_(compiler, Source::merge_runs, {}, {2, 6}, [] { return merge_runs; }),
        buffers_{scratch.reserve(16 * x.count()),
                 scratch.reserve(length_ > first_run ? 16 * x.count() : 0)} {}

  /// Gives the place of the items.
  bp_address operator()(bp_queue queue, const bp_address& x, const bp_address& scratch) const {
    const std::int64_t count = rows_.count * length_;
    bp_address items = moved(scratch, buffers_[0]);
    bp_address spare = moved(scratch, buffers_[1]);
    Arguments first;
    first.add_memory(items);
    first.add_memory(x);
    first.add({count, length_, stride_, descending_ ? -1 : 0});
    first.add(walk_words_);
    sort_runs_(queue, count, std::move(first));
    for (std::int64_t run = first_run; run < length_; run *= 2, std::swap(items, spare)) {
      Arguments next;
      next.add_memory(spare);
      next.add_memory(items);
      next.add({count, length_, run, kept_});
      merge_runs_(queue, count, std::move(next));
    }
    return items;
  }

 private:
  static constexpr std::int64_t first_run = 16;

  /// Statements that make `key` of the bits `x`.
  static std::string key_of(DType dtype) {
    const std::uint64_t sign = std::uint64_t{1} << (8 * size_of(dtype) - 1);
    const std::uint64_t infinity = primitives::bits_of({BP_SCALAR_F64, {.f64 = HUGE_VAL}}, dtype);
    return filled(
        is_floating(dtype)                     ? "const u64 size = x & ({sign} - 1);\n"
                                                 "const u64 key = size > {infinity} ? ~0ul : x >= {sign} ? {sign} - "
                                                 "size : {sign} + size;\n"
        : primitives::is_signed_integer(dtype) ? "const u64 key = x ^ {sign};\n"
        : dtype == DType::boolean              ? "const u64 key = x != 0;\n"
                                               : "const u64 key = x;\n",
        {{"sign", std::to_string(sign) + "ul"}, {"infinity", std::to_string(infinity) + "ul"}});
  }

  /// An element's place in its run is the number of those that come before it.
  static std::string sort_runs(DType dtype) {
    return filled(R"(const i64 length = W(3);
if (thread >= W(2)) return;
const i64 row = thread / length, own = thread % length, first = own - own % {run};
{offsets}u64 own_key;
{
const u64 x = AT({U}, m1)[at0 + own * W(4)];
{key}own_key = key ^ (u64)W(5);
}
i64 place = row * length + first;
for (i64 i = first; i < first + {run} && i < length; ++i) {
const u64 x = AT({U}, m1)[at0 + i * W(4)];
{key}const u64 other = key ^ (u64)W(5);
place += other < own_key || (other == own_key && i < own) ? 1 : 0;
}
AT(u64, m0)[2 * place] = own_key;
AT(u64, m0)[2 * place + 1] = own;
)",
                  {{"offsets", offsets_at("at", "row", 6, 1)},
                   {"key", key_of(dtype)},
                   {"run", std::to_string(first_run)},
                   {"U", bits_type_of(dtype)}});
  }

  /// Its place in two runs is that in its own, plus what a binary search finds in the other.
  static constexpr const char* merge_runs = R"(const i64 length = W(3), run = W(4), kept = W(5);
if (thread >= W(2)) return;
const i64 own = thread % length, row = thread - own, rank = own & (run - 1);
if (rank >= kept) return;
const i64 other = (own - rank) ^ run;
const u64 key = AT(u64, m1)[2 * thread];
i64 low = 0, high = length - other < run ? length - other : run;
if (high > kept) high = kept;
while (low < high) {
  const i64 middle = (low + high) / 2;
  const u64 found = AT(u64, m1)[2 * (row + other + middle)];
  if (found < key || (found == key && other < own)) low = middle + 1;
  else high = middle;
}
const i64 place = row + (own & ~(2 * run - 1)) + rank + low;
AT(u64, m0)[2 * place] = key;
AT(u64, m0)[2 * place + 1] = AT(u64, m1)[2 * thread + 1];
)";

  Walk rows_;
  std::vector<std::int64_t> walk_words_;
  std::int64_t length_, stride_, kept_;
  bool descending_;
  Launcher sort_runs_, merge_runs_;
  std::array<std::uint64_t, 2> buffers_;  ///< In the scratch memory.
};

class SortKernel final : public Kernel {
 public:
  SortKernel(Compiler& compiler, const primitives::SortCall& call)
      : call_(call),
        sorter_(compiler, call.x, call.descending, call.kept, scratch_),
        rows_(call.x.shape, first_axes(call.x.rank() - 1),
              {call.values.value_or(call.x).strides, call.indices.value_or(call.x).strides,
               call.x.strides}),
        walk_words_(walk_words(rows_)),
        write_(compiler, Source::write_sorted, {static_cast<std::int64_t>(size_of(call.x.dtype))},
               {4, 10 + walk_words_.size()}, [&] { return body(call.x.dtype); }) {}

  std::uint64_t scratch_bytes() const override { return scratch_.size(); }

  void launch(bp_queue queue, const bp_launch& launch) override {
    Arguments arguments;
    arguments.add_memory(call_.values ? launch.outputs[0] : bp_address{});
    arguments.add_memory(call_.indices ? launch.outputs[1] : bp_address{});
    arguments.add_memory(launch.inputs[0]);
    arguments.add_memory(sorter_(queue, launch.inputs[0], launch.scratch));
    const auto stride = [](const std::optional<Layout>& output) {
      return output ? output->strides.back() : -1;
    };
    arguments.add({rows_.count * call_.kept, call_.kept, call_.x.shape.back(), stride(call_.values),
                   stride(call_.indices), call_.x.strides.back()});
    arguments.add(walk_words_);
    write_(queue, rows_.count * call_.kept, std::move(arguments));
  }

 private:
  /// A negative stride marks an output that is left out.
  static std::string body(DType dtype) {
    return filled(R"(if (thread >= W(4)) return;
const i64 row = thread / W(5), i = thread % W(5);
{offsets}const i64 index = AT(i64, m3)[2 * (row * W(6) + i) + 1];
if (W(7) >= 0) AT({U}, m0)[at0 + i * W(7)] = AT({U}, m2)[at2 + index * W(9)];
if (W(8) >= 0) AT(i64, m1)[at1 + i * W(8)] = index;
)",
                  {{"offsets", offsets_at("at", "row", 10, 3)}, {"U", bits_type_of(dtype)}});
  }

  primitives::SortCall call_;
  ScratchPlan scratch_;
  RowSorter sorter_;
  Walk rows_;
  std::vector<std::int64_t> walk_words_;
  Launcher write_;
};

}  // namespace backplane::sdk::portable::detail
