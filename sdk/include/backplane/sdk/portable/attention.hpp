#pragma once

#include <backplane/device_context.hpp>
#include <backplane/sdk/portable/launcher.hpp>
#include <backplane/sdk/transformer.hpp>

namespace backplane::sdk::portable::detail {

/// Attention for few queries, in two steps. Each thread weighs a part of one query's keys, and
/// keeps in the scratch their largest score, the sum of their weights, and their weighted values.
/// Then a thread for each element of the output merges the parts.
class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(Compiler& compiler, const Attention& op)
      : op_(op),
        wide_(primitives::computed_in(op.out.dtype)),
        mask_(op.mask.value_or(op.out)),
        batch_(op.out.shape, first_axes(op.out.rank() - 2),
               {op.out.strides, op.query.strides, op.key.strides, op.value.strides, mask_.strides}),
        walk_words_(walk_words(batch_)),
        rows_(batch_.count * op.queries),
        parts_(std::max<std::int64_t>(std::min((1 << 15) / rows_, divide_up(op.keys, 16)), 1)),
        weigh_(compiler, Source::attention_parts,
               {word_of(op.out.dtype), word_of(op.key.dtype), word_of(op.value.dtype),
                op.mask ? word_of(mask_.dtype) : -1},
               {5, 21 + walk_words_.size(), wide_ == DType::f64 || mask_.dtype == DType::f64},
               [&] { return weighing(); }),
        merge_(compiler, Source::attention_merge, {word_of(op.out.dtype)},
               {2, 8 + walk_words_.size(), wide_ == DType::f64}, [&] { return merging(); }) {}

  std::uint64_t scratch_bytes() const override {
    return rows_ * parts_ * (op_.width + 2) * size_of(wide_);
  }

  void launch(bp_queue queue, const bp_launch& launch) override {
    const std::size_t row_axis = op_.out.rank() - 2;
    Arguments first;
    for (const bp_address& address : {launch.scratch, launch.inputs[0], launch.inputs[1],
                                      launch.inputs[2], op_.mask ? launch.inputs[3] : bp_address{}})
      first.add_memory(address);
    first.add({rows_ * parts_, parts_, op_.queries, op_.keys, op_.depth, op_.width,
               op_.first_query_sees,
               static_cast<std::int64_t>(primitives::bits_of(launch.scalars[0], wide_))});
    for (const Operand* matrix : {&op_.query, &op_.key, &op_.value, &mask_})
      first.add({matrix->strides[row_axis], matrix->strides.back()});
    first.add(walk_words_);
    weigh_(queue, rows_ * parts_, std::move(first));

    Arguments second;
    second.add_memory(launch.outputs[0]);
    second.add_memory(launch.scratch);
    second.add(
        {rows_, parts_, op_.queries, op_.width, op_.out.strides[row_axis], op_.out.strides.back()});
    second.add(walk_words_);
    merge_(queue, rows_ * op_.width, std::move(second));
  }

 private:
  std::string real(double value) const {
    return constant(wide_, primitives::bits_of({BP_SCALAR_F64, {.f64 = value}}, wide_));
  }

  std::string weighing() const {
    const auto read = [&](DType dtype, const char* memory, const char* offset) {
      return cast_of(wide_, dtype, element(dtype, memory, offset));
    };
    const std::string given = read(mask_.dtype, "m4", "at4 + query * W(19) + key * W(20)");
    const double least = wide_ == DType::f64 ? std::numeric_limits<double>::lowest()
                                             : std::numeric_limits<float>::lowest();
    return filled(R"(const i64 threads = W(5);
if (thread >= threads) return;
const i64 row = thread / W(6), query = row % W(7), seen = W(11) + query;
const i64 end = seen < W(8) ? seen : W(8);
{offsets}BP_GLOBAL {T}* own = AT({T}, m0) + thread;
const {T} hidden = {hidden}, scale = {scale};
{T} top = {least}, total = 0;
for (i64 e = 0; e < W(10); ++e) own[(2 + e) * threads] = 0;
for (i64 first = thread % W(6) * 16; first < end; first += W(6) * 16) {
  const i32 count = (i32)(end - first < 16 ? end - first : 16);
  const {T} before = top;
  {T} scores[16];
  i32 shown = 0;
  for (i32 i = 0; i < count; ++i) {
    const i64 key = first + i;
    scores[i] = {mask};
    if (scores[i] == hidden) continue;
    {T} sum = 0;
    for (i64 d = 0; d < W(9); ++d) sum = fma({q}, {k}, sum);
    scores[i] += sum * scale;
    top = scores[i] > top ? scores[i] : top;
    shown = i + 1;
  }
  if (shown == 0) continue;
  const {T} kept = exp(before - top);
  total *= kept;
  for (i32 i = 0; i < shown; ++i) total += scores[i] = exp(scores[i] - top);
  for (i64 e = 0; e < W(10); ++e) {
    {T} sum = 0;
    for (i32 i = 0; i < shown; ++i) sum = fma(scores[i], {v}, sum);
    own[(2 + e) * threads] = own[(2 + e) * threads] * kept + sum;
  }
}
own[0] = top;
own[threads] = total;
)",
                  {{"offsets", offsets_at("at", "row / W(7)", 21, 5)},
                   {"hidden", real(-std::numeric_limits<double>::infinity())},
                   {"least", real(least)},
                   {"scale", from_bits(wide_, "W(12)")},
                   {"mask", !op_.mask                       ? "0"
                            : mask_.dtype == DType::boolean ? given + " != 0 ? 0 : hidden"
                                                            : given},
                   {"q", read(op_.query.dtype, "m1", "at1 + query * W(13) + d * W(14)")},
                   {"k", read(op_.key.dtype, "m2", "at2 + key * W(15) + d * W(16)")},
                   {"v", read(op_.value.dtype, "m3", "at3 + (first + i) * W(17) + e * W(18)")},
                   {"T", type_of(wide_)}});
  }

  std::string merging() const {
    return filled(R"(const i64 row = thread / W(5), e = thread % W(5), threads = W(2) * W(3);
if (row >= W(2)) return;
{offsets}BP_GLOBAL {T}* parts = AT({T}, m1) + row * W(3);
{T} top = parts[0], total = 0, sum = 0;
for (i64 i = 1; i < W(3); ++i) top = parts[i] > top ? parts[i] : top;
for (i64 i = 0; i < W(3); ++i) {
  const {T} share = exp(parts[i] - top);
  total += share * parts[threads + i];
  sum += share * parts[(2 + e) * threads + i];
}
sum = total == 0 ? 0 : sum / total;
AT({Out}, m0)[at0 + row % W(4) * W(6) + e * W(7)] = {result};
)",
                  {{"offsets", offsets_at("at", "row / W(4)", 8, 5)},
                   {"Out", type_of(op_.out.dtype)},
                   {"result", cast_of(op_.out.dtype, wide_, "sum")},
                   {"T", type_of(wide_)}});
  }

  Attention op_;
  DType wide_;
  Operand mask_;  ///< Without one, it is the output, and is not read.
  Walk batch_;
  std::vector<std::int64_t> walk_words_;
  std::int64_t rows_;   ///< The queries of all heads.
  std::int64_t parts_;  ///< The threads that share a query.
  Launcher weigh_, merge_;
};

}  // namespace backplane::sdk::portable::detail
