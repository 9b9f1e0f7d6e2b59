/// Attention. The queries of all heads that share a key are rows of one matrix, in which those of
/// one position are neighbours. Keys that none of some rows sees are not read for them.
#include <atomic>
#include <backplane/sdk/transformer.hpp>

#include "factor.hpp"
#include "kernels.hpp"
#include "key_mask.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

using sdk::pointer;

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const CPUContext& context, sdk::Op& op)
      : op_(op),
        key_(op_.key),
        value_(op_.value),
        widen_query_(converter(DType::f32, op_.query.dtype)),
        narrow_out_(converter(op_.out.dtype, DType::f32)),
        head_axis_(op_.out.rank() - 3),
        // Dense copies of the key and the value give each head its own.
        heads_(op_.key.strides[head_axis_] == 0 && op_.value.strides[head_axis_] == 0
                   ? op_.out.shape[head_axis_]
                   : 1),
        groups_(sdk::make_loop(sdk::Order::row_major,
                               sdk::leading(op_.out.shape, heads_ > 1 ? 3 : 2), op_.out.strides,
                               op_.query.strides, op_.key.strides, op_.value.strides,
                               op_.mask.value_or(op_.out).strides)),
        group_rows_(heads_ * op_.queries),
        is_few_(group_rows_ <= few_rows && key_.has_unit_stride() && value_.has_unit_stride()),
        tiles_((group_rows_ + tile_.queries - 1) / tile_.queries) {
    if (op_.out.dtype == DType::f64) sdk::decline("it attends only in f32");
    if (op_.mask) mask_.emplace(*op_.mask);
    const std::int64_t rows = groups_.count * group_rows_;
    const double work = static_cast<double>(rows * op_.keys) * static_cast<double>(op_.depth);
    shares_ = std::min<std::int64_t>(work < 1 << 15 ? 1 : context.threads(),
                                     is_few_ ? rows : groups_.count * tiles_);
    const std::int64_t longest = std::max(op_.depth, op_.width);
    room_ = is_few_ ? group_rows_ * (op_.depth + op_.width + op_.keys)
                    : tile_.queries * (op_.depth + op_.width + key_chunk + 3) + key_chunk * longest;
    room_ = (room_ + 15) / 16 * 16;
  }

  std::uint64_t scratch_bytes() const override { return shares_ * room_ * sizeof(float); }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    // Later queries see more keys, so the tiles are taken from the end, each by whoever is free.
    std::atomic<std::int64_t> tiles_left{groups_.count * tiles_};
    for_each_share(shares_, [&](std::int64_t share) {
      float* room = pointer<float>(launch.scratch) + share * room_;
      const std::int64_t rows = groups_.count * group_rows_;
      for (std::int64_t row = rows * share / shares_, end = rows * (share + 1) / shares_;
           is_few_ && row < end;) {
        const Rows some = rows_at(launch, row / group_rows_, row % group_rows_, end - row);
        attend_few(launch, some, room);
        row += some.count;
      }
      for (std::int64_t tile = 0; !is_few_ && (tile = --tiles_left) >= 0;) {
        attend_tile(launch,
                    rows_at(launch, tile / tiles_, tile % tiles_ * tile_.queries, tile_.queries),
                    room);
      }
    });
  }

 private:
  static constexpr std::int64_t few_rows = 16, most_rows = 64, key_chunk = 64;

  struct Row {
    std::byte* out;
    const std::byte *query, *mask;
    SeenKeys seen;
  };
  /// Some rows of one group.
  struct Rows {
    std::int64_t key_offset, value_offset;
    std::int64_t first_key, end_key;  ///< None of them sees a key outside these.
    std::int64_t count;
    std::array<Row, most_rows> each;
  };

  /// Up to `count`, as far as the group goes.
  Rows rows_at(const bp_launch& launch, std::int64_t group, std::int64_t first,
               std::int64_t count) const {
    const auto at = groups_.offsets(group);
    Rows rows;
    rows.key_offset = at[2];
    rows.value_offset = at[3];
    rows.first_key = op_.keys;
    rows.end_key = 0;
    rows.count = std::min(count, group_rows_ - first);
    const auto size = static_cast<std::int64_t>(size_of(op_.out.dtype));
    SeenKeys scanned{0, op_.keys, op_.keys};
    for (std::int64_t i = 0; i < rows.count; ++i) {
      const std::int64_t query = (first + i) / heads_;
      const auto offset = [&, head = (first + i) % heads_](const Layout& layout) {
        return head * layout.strides[head_axis_] + query * layout.strides[head_axis_ + 1];
      };
      Row& row = rows.each[i];
      row.out = pointer(launch.outputs[0]) + (at[0] + offset(op_.out)) * size;
      row.query = pointer(launch.inputs[0]) + (at[1] + offset(op_.query)) * size;
      if (mask_) {
        row.mask = mask_->row(pointer(launch.inputs[3]), at[4] + offset(*op_.mask));
        if (i == 0 || row.mask != rows.each[i - 1].mask) scanned = mask_->scan(row.mask, op_.keys);
      }
      const std::int64_t end =
          std::clamp<std::int64_t>(op_.first_query_sees + query, 0, scanned.end);
      row.seen = {std::min(scanned.first, end), std::min(scanned.plain_end, end), end};
      if (row.seen.first == end) continue;
      rows.first_key = std::min(rows.first_key, row.seen.first);
      rows.end_key = std::max(rows.end_key, end);
    }
    rows.first_key = std::min(rows.first_key, rows.end_key);
    return rows;
  }

  /// Masks a row's scores of the keys [begin, end), which are `step` apart.
  void mask_scores(const Row& row, float* scores, std::int64_t step, std::int64_t begin,
                   std::int64_t end) const {
    const auto within = [&](std::int64_t key) { return std::clamp(key, begin, end); };
    const auto hide = [&](std::int64_t from, std::int64_t to) {
      for (; from < to; ++from) scores[(from - begin) * step] = KeyMask::hidden;
    };
    hide(begin, within(row.seen.first));
    if (const std::int64_t from = within(row.seen.plain_end); from < within(row.seen.end))
      mask_->apply(scores + (from - begin) * step, step, row.mask, from, within(row.seen.end));
    hide(within(row.seen.end), end);
  }

  /// As in decoding: the keys and the values are each read once, and widened in registers.
  void attend_few(const bp_launch& launch, const Rows& rows, float* room) const {
    const Vectors<float>& vectors = simd().f32;
    const std::int64_t keys = rows.end_key - rows.first_key;
    const auto scale = sdk::scalar<float>(launch, 0);
    RowPair scoring[few_rows];
    RowPair mixing[few_rows];
    const auto count = static_cast<std::size_t>(rows.count);
    for (std::size_t i = 0; i < count; ++i, room += op_.depth + op_.width + keys) {
      widen_query_(room, 1, rows.each[i].query, op_.query.strides.back(), op_.depth);
      vectors.normalise(room, room, nullptr, nullptr, op_.depth, 0, 0, scale);
      scoring[i] = {room, room + op_.depth + op_.width};
      mixing[i] = {scoring[i].out, room + op_.depth};
    }
    key_.transposed().multiply_rows({scoring, count}, pointer(launch.inputs[1]), rows.key_offset, 0,
                                    rows.first_key, op_.depth, keys);
    for (std::size_t i = 0; i < count && keys > 0; ++i) {
      float* scores = scoring[i].out;
      mask_scores(rows.each[i], scores, 1, rows.first_key, rows.end_key);
      const float top = vectors.fold(Function::max, scores, keys);
      ExponentialSum sum;
      vectors.exponentials(scores, scores, keys, top == KeyMask::hidden ? 0 : top, sum);
      const double total = (sum.ones + sum.rest) * softmax_scale<float>;
      vectors.normalise(scores, scores, nullptr, nullptr, keys, 0, 0,
                        total == 0 ? 0 : static_cast<float>(1 / total));
    }
    value_.multiply_rows({mixing, count}, pointer(launch.inputs[2]), rows.value_offset,
                         rows.first_key, 0, keys, op_.width);
    for (std::size_t i = 0; i < count; ++i)
      narrow_out_(rows.each[i].out, op_.out.strides.back(), mixing[i].out, 1, op_.width);
  }

  /// Each matrix in `room` has a column for each query. The keys come a chunk at a time.
  void attend_tile(const bp_launch& launch, const Rows& rows, float* room) const {
    const std::int64_t step = tile_.queries;
    const auto take = [&](std::int64_t count) { return std::exchange(room, room + count * step); };
    float *queries = take(op_.depth), *sums = take(op_.width), *totals = take(1), *tops = take(1);
    float *kept = take(1), *scores = take(key_chunk);
    std::fill(rows.count < step ? queries : sums, tops, 0.0F);
    std::fill_n(tops, step, std::numeric_limits<float>::lowest());
    for (std::int64_t i = 0; i < rows.count; ++i)
      widen_query_(queries + i, step, rows.each[i].query, op_.query.strides.back(), op_.depth);
    simd().f32.normalise(queries, queries, nullptr, nullptr, op_.depth * step, 0, 0,
                         sdk::scalar<float>(launch, 0));

    for (std::int64_t first = rows.first_key; first < rows.end_key; first += key_chunk) {
      const std::int64_t keys = std::min(key_chunk, rows.end_key - first);
      tile_.multiply(
          scores,
          key_.block(pointer(launch.inputs[1]), rows.key_offset, first, 0, keys, op_.depth, room),
          queries, keys, op_.depth, nullptr);
      for (std::int64_t i = 0; i < rows.count; ++i)
        mask_scores(rows.each[i], scores + i, step, first, first + keys);
      tile_.weigh(scores, keys, tops, totals, kept);
      const Matrix<const float> values = value_.block(pointer(launch.inputs[2]), rows.value_offset,
                                                      first, 0, keys, op_.width, room);
      tile_.multiply(sums, {values.data, values.column_stride, values.row_stride}, scores,
                     op_.width, keys, kept);
    }

    for (std::int64_t i = 0; i < step; ++i) totals[i] = totals[i] == 0 ? 0 : 1 / totals[i];
    for (std::int64_t j = 0; j < op_.width; ++j)
      simd().f32.map(Function::mul, sums + j * step, sums + j * step, totals, step, 0, 0);
    for (std::int64_t i = 0; i < rows.count; ++i)
      narrow_out_(rows.each[i].out, op_.out.strides.back(), sums + i, step, op_.width);
  }

  const AttentionTile& tile_ = simd().attention;
  sdk::Attention op_;
  Factor key_, value_;
  std::optional<KeyMask> mask_;
  Convert widen_query_, narrow_out_;
  std::size_t head_axis_;
  std::int64_t heads_;   ///< Of a group.
  sdk::Loop<5> groups_;  ///< Over the operands, in their order.
  std::int64_t group_rows_;
  bool is_few_;
  std::int64_t tiles_;  ///< Of a group.
  std::int64_t shares_;
  std::int64_t room_;  ///< The floats of scratch of each share.
};

}  // namespace

std::unique_ptr<Kernel> prepare_attention(const CPUContext& context, sdk::Op& op) {
  return std::make_unique<AttentionKernel>(context, op);
}

}  // namespace backplane::cpu
