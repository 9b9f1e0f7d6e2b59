/// Products with quantised weights, and `dequantize`.
#include <atomic>
#include <backplane/primitives/calls.hpp>
#include <backplane/sdk/transformer.hpp>

#include "blocks.hpp"
#include "convert.hpp"
#include "kernels.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

using sdk::pointer;

void expect_contiguous_rows(std::initializer_list<const Layout*> operands) {
  for (const Layout* operand : operands) {
    if (operand->shape.back() > 1 && operand->strides.back() != 1)
      sdk::decline("it takes only contiguous rows");
  }
}

/// Each thread takes some rows of the weights, and all rows of `x` that use them.
class QuantizedMatmulKernel final : public Kernel {
 public:
  QuantizedMatmulKernel(const CPUContext& context, sdk::Op& op)
      : op_(op),
        rows_(sdk::make_loop(sdk::Order::row_major, sdk::leading(op_.out.shape), op_.out.strides,
                             op_.x.strides, op_.experts.value_or(op_.out).strides)),
        has_blocks_(op_.format != BlockFormat::none),
        rounds_(has_blocks_ && op_.may_round),
        code_(has_blocks_ ? block_code(op_.format) : BlockCode{}),
        runs_(RoundedRuns::needed_for(op_.k)),
        panels_((op_.n + BlockCode::panel_rows - 1) / BlockCode::panel_rows),
        threads_(context.threads()),
        shares_(op_.out.count() * op_.k < 1 << 15 ? 1 : std::min<std::int64_t>(threads_, panels_)) {
    if (op_.out.dtype != DType::f32) sdk::decline("it multiplies only in f32");
    expect_contiguous_rows({&op_.out, &op_.x, &op_.weights});
    const std::int64_t room = rounds_       ? BlockCode::panel_bytes(op_.k)
                              : has_blocks_ ? widened_rows * op_.k * std::int64_t{sizeof(float)}
                                            : 0;
    room_bytes_ = (room + 63) / 64 * 64;
    scratch_.reserve(shares_ * room_bytes_);
    rounded_at_ = scratch_.reserve(
        rounds_ ? (is_few() ? shares_ : 1) * rows_.count * runs_ * sizeof(RoundedRuns) : 0);
  }

  std::uint64_t scratch_bytes() const override { return scratch_.size(); }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    if (rows_.count == 1) {
      const Row only = row_at(launch, 0);
      return multiply(launch, {&only, 1});
    }
    std::vector<Row> rows(rows_.count);
    for (std::int64_t i = 0; i < rows_.count; ++i) rows[i] = row_at(launch, i);
    if (op_.experts) std::ranges::stable_sort(rows, {}, &Row::matrix);
    multiply(launch, rows);
  }

 private:
  /// Without rounding, this many rows of weights are widened at a time.
  static constexpr std::int64_t widened_rows = 16;
  /// This many rows of `x` meet the same weights before the next ones do.
  static constexpr std::size_t batch_rows = 512;

  struct Row {
    RowPair pair;
    std::int64_t matrix;
  };

  /// Rounding so few rows again is faster than fetching them from another core.
  bool is_few() const { return rows_.count <= 4; }

  Row row_at(const bp_launch& launch, std::int64_t index) const {
    const auto at = rows_.offsets(index);
    Row row{{pointer<float>(launch.inputs[0]) + at[1], pointer<float>(launch.outputs[0]) + at[0]},
            0};
    if (!op_.experts) return row;
    row.matrix = op_.experts->dtype == DType::i32 ? pointer<std::int32_t>(launch.inputs[2])[at[2]]
                                                  : pointer<std::int64_t>(launch.inputs[2])[at[2]];
    if (row.matrix < 0 || row.matrix >= op_.weights.shape[0])
      throw primitives::out_of_range("quantized_matmul", row.matrix, op_.weights.shape[0]);
    return row;
  }

  void multiply(const bp_launch& launch, std::span<const Row> rows) const {
    auto* rounded = reinterpret_cast<RoundedRuns*>(pointer(launch.scratch) + rounded_at_);
    const auto round = [&](RoundedRuns* out, std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; rounds_ && i < end; ++i)
        code_.round(out + i * runs_, rows[i].pair.x, op_.k);
    };
    if (rounds_ && !is_few()) {
      parallel_for(threads_, rows_.count, 2 * op_.k,
                   [&](std::int64_t begin, std::int64_t end) { round(rounded, begin, end); });
    }
    for_each_share(shares_, [&](std::int64_t share) {
      RoundedRuns* own = rounded + (rounds_ && is_few() ? share * rows_.count * runs_ : 0);
      if (is_few()) round(own, 0, rows_.count);
      const auto boundary = [&](std::int64_t i) {
        return std::min(op_.n, panels_ * i / shares_ * BlockCode::panel_rows);
      };
      for (std::size_t first = 0, count = 0; first < rows.size(); first += count) {
        for (count = 1; count < batch_rows && first + count < rows.size(); ++count) {
          if (rows[first + count].matrix != rows[first].matrix) break;
        }
        multiply_batch(rows.subspan(first, count), own + (rounds_ ? first * runs_ : 0),
                       pointer(launch.inputs[1]), boundary(share), boundary(share + 1),
                       pointer(launch.scratch) + share * room_bytes_);
      }
    });
  }

  /// The rows all use one matrix, of which this takes the rows [begin, end).
  void multiply_batch(std::span<const Row> rows, const RoundedRuns* rounded,
                      const std::byte* weights, std::int64_t begin, std::int64_t end,
                      std::byte* room) const {
    const auto size = static_cast<std::int64_t>(size_of(op_.weights.dtype));
    const std::int64_t stride = op_.weights.strides[op_.weights.rank() - 2];
    const auto* matrix = reinterpret_cast<const std::uint8_t*>(weights) +
                         rows[0].matrix * op_.weights.strides[0] * size;
    if (rounds_) {
      RoundedRow batch[batch_rows];
      for (std::size_t i = 0; i < rows.size(); ++i)
        batch[i] = {rounded + i * runs_, rows[i].pair.out};
      return code_.multiply({batch, rows.size()}, {matrix, stride, op_.k}, begin, end, room);
    }
    RowPair batch[batch_rows];
    for (std::int64_t count = 0; begin < end; begin += count) {
      count = has_blocks_ ? std::min(widened_rows, end - begin) : end - begin;
      FloatRows part{matrix + begin * stride * size, op_.weights.dtype, stride, count, op_.k};
      if (has_blocks_) {
        auto* widened = reinterpret_cast<float*>(room);
        for (std::int64_t j = 0; j < count; ++j)
          code_.widen(widened + j * op_.k, matrix + (begin + j) * stride, op_.k);
        part = {widened, DType::f32, op_.k, count, op_.k};
      }
      for (std::size_t i = 0; i < rows.size(); ++i)
        batch[i] = {rows[i].pair.x, rows[i].pair.out + begin};
      simd().dot_rows({batch, rows.size()}, part);
    }
  }

  sdk::QuantizedProduct op_;
  sdk::Loop<3> rows_;  ///< The output, `x` and the experts.
  bool has_blocks_, rounds_;
  BlockCode code_;
  std::int64_t runs_;  ///< The `RoundedRuns` of a row.
  std::int64_t panels_;
  int threads_;
  std::int64_t shares_;
  sdk::ScratchPlan scratch_;
  std::int64_t room_bytes_;  ///< Of each share, from the start of the scratch.
  std::uint64_t rounded_at_;
};

class DequantizeKernel final : public Kernel {
 public:
  DequantizeKernel(const CPUContext& context, sdk::Op& op, BlockFormat format)
      : rows_(sdk::make_loop(sdk::Order::row_major, sdk::leading(op.output().shape),
                             op.output().strides, op.input().strides)),
        out_(op.output().dtype, op.output().strides.back()),
        length_(op.output().shape.back()),
        block_(block_size(format)),
        code_(block_code(format)),
        threads_(context.threads()) {
    expect_contiguous_rows({&op.input()});
  }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    std::byte* out = pointer(launch.outputs[0]);
    parallel_for(threads_, rows_.count, length_, [&](std::int64_t begin, std::int64_t end) {
      Tile<float> tile;
      for (std::int64_t row = begin; row < end; ++row) {
        const auto at = rows_.offsets(row);
        const auto* blocks = pointer<const std::uint8_t>(launch.inputs[0]) + at[1];
        for (std::int64_t start = 0; start < length_; start += tile_length) {
          const std::int64_t count = std::min(tile_length, length_ - start);
          const std::int64_t offset = at[0] + start * out_.stride();
          float* numbers = out_.target(out, offset, tile);
          code_.widen(numbers, blocks + start / block_.numbers * block_.elements, count);
          out_.write(out, offset, count, numbers);
        }
      }
    });
  }

 private:
  sdk::Loop<2> rows_;
  RunAccess<float> out_;
  std::int64_t length_;
  BlockSize block_;
  BlockCode code_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_quantized_matmul(const CPUContext& context, sdk::Op& op) {
  return std::make_unique<QuantizedMatmulKernel>(context, op);
}

std::unique_ptr<Kernel> prepare_dequantize(const CPUContext& context, sdk::Op& op) {
  const BlockFormat format = sdk::format_of(op);
  if (format == BlockFormat::none) return prepare_copy(context, op);
  return std::make_unique<DequantizeKernel>(context, op, format);
}

}  // namespace backplane::cpu
