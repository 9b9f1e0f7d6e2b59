/// A product in f32 of factors that may be f16 or bf16. They are widened a block at a time, which
/// stays in the cache.
#include <backplane/sdk/product.hpp>

#include "elementwise.hpp"
#include "kernels.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

/// One of the two factors, as blocks of f32.
class Factor {
 public:
  explicit Factor(const Layout& layout)
      : dtype_(layout.dtype),
        row_stride_(layout.strides[layout.rank() - 2]),
        column_stride_(layout.strides.back()),
        widen_(converter(DType::f32, dtype_)) {}

  /// The block that starts at that element of the matrix at `offset`: in place, or in `room`.
  Matrix<const float> block(const std::byte* data, std::int64_t offset, std::int64_t row,
                            std::int64_t column, std::int64_t rows, std::int64_t columns,
                            float* room) const {
    const auto size = static_cast<std::int64_t>(size_of(dtype_));
    data += (offset + row * row_stride_ + column * column_stride_) * size;
    if (dtype_ == DType::f32)
      return {reinterpret_cast<const float*>(data), row_stride_, column_stride_};
    if (columns > 1 && (rows == 1 || column_stride_ <= row_stride_)) {
      for (std::int64_t i = 0; i < rows; ++i)
        widen_(room + i * columns, 1, data + i * row_stride_ * size, column_stride_, columns);
      return {room, columns, 1};
    }
    for (std::int64_t i = 0; i < columns; ++i)
      widen_(room + i * rows, 1, data + i * column_stride_ * size, row_stride_, rows);
    return {room, 1, rows};
  }

 private:
  DType dtype_;
  std::int64_t row_stride_, column_stride_;
  Convert widen_;
};

class MixedMatmulKernel final : public Kernel {
 public:
  MixedMatmulKernel(const CPUContext& context, sdk::Op& op)
      : op_(op),
        a_(op_.a),
        b_(op_.b),
        batch_(sdk::make_loop(sdk::Order::row_major, sdk::leading(op_.out.shape, 2),
                              op_.out.strides, op_.a.strides, op_.b.strides)),
        down_((op_.m + block_rows - 1) / block_rows),
        across_((op_.n + block_columns - 1) / block_columns),
        threads_(context.threads()),
        shares_(op_.out.count() * op_.k < 1 << 16
                    ? 1
                    : std::min<std::int64_t>(threads_, batch_.count * down_ * across_)),
        a_room_(std::min(op_.m, block_rows) * std::min(op_.k, block_depth)),
        b_room_(std::min(op_.n, block_columns) * std::min(op_.k, block_depth)),
        epilogue_(op_.out, op_.bias ? &*op_.bias : nullptr, op_.activation) {}

  std::uint64_t scratch_bytes() const override {
    return shares_ * (a_room_ + b_room_) * sizeof(float);
  }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    const std::int64_t blocks = batch_.count * down_ * across_;
    for_each_share(shares_, [&](std::int64_t share) {
      for (std::int64_t i = blocks * share / shares_; i < blocks * (share + 1) / shares_; ++i)
        multiply_block(launch, i,
                       sdk::pointer<float>(launch.scratch) + share * (a_room_ + b_room_));
    });
    epilogue_(threads_, sdk::pointer(launch.outputs[0]),
              op_.bias ? sdk::pointer(launch.inputs[2]) : nullptr);
  }

 private:
  static constexpr std::int64_t block_rows = 192, block_columns = 64, block_depth = 512;

  void multiply_block(const bp_launch& launch, std::int64_t number, float* room) const {
    const auto alpha = static_cast<float>(launch.scalars[0].value.f64);
    const auto beta = static_cast<float>(launch.scalars[1].value.f64);
    const auto offsets = batch_.offsets(number / across_ / down_);
    const std::int64_t row = number / across_ % down_ * block_rows;
    const std::int64_t column = number % across_ * block_columns;
    const std::int64_t rows = std::min(block_rows, op_.m - row);
    const std::int64_t columns = std::min(block_columns, op_.n - column);
    const Matrix<float> out{sdk::pointer<float>(launch.outputs[0]) + offsets[0],
                            op_.out.strides[op_.out.rank() - 2], op_.out.strides.back()};
    const auto multiply = simd().f32.multiply;
    if (alpha == 0 || op_.k == 0)
      return multiply(out.from(row, column), {}, {}, rows, columns, 0, alpha, beta);
    for (std::int64_t start = 0; start < op_.k; start += block_depth) {
      const std::int64_t depth = std::min(block_depth, op_.k - start);
      multiply(out.from(row, column),
               a_.block(sdk::pointer(launch.inputs[op_.a_input]), offsets[1], row, start, rows,
                        depth, room),
               b_.block(sdk::pointer(launch.inputs[op_.b_input]), offsets[2], start, column, depth,
                        columns, room + a_room_),
               rows, columns, depth, alpha, start == 0 ? beta : 1);
    }
  }

  sdk::Product op_;
  Factor a_, b_;
  sdk::Loop<3> batch_;
  std::int64_t down_, across_;  ///< The blocks of one matrix.
  int threads_;
  std::int64_t shares_;
  std::int64_t a_room_, b_room_;  ///< In floats, for each share.
  Epilogue<float> epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_mixed_matmul(const CPUContext& context, sdk::Op& op) {
  return std::make_unique<MixedMatmulKernel>(context, op);
}

}  // namespace backplane::cpu
