/// A product in f32 of factors that may be f16 or bf16. They are widened a block at a time, which
/// stays in the cache.
#include <backplane/sdk/product.hpp>

#include "elementwise.hpp"
#include "factor.hpp"
#include "kernels.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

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
  /// Up to here, widening `b` in registers for each few rows is faster.
  static constexpr std::int64_t few_rows = 12;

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
    if (op_.m <= few_rows && alpha == 1 && beta == 0 && op_.a.dtype == DType::f32 &&
        op_.a.strides.back() == 1 && out.column_stride == 1 && b_.has_unit_stride()) {
      const Matrix<const float> a =
          a_.block(sdk::pointer(launch.inputs[op_.a_input]), offsets[1], 0, 0, rows, op_.k, room);
      std::array<RowPair, few_rows> pairs{};
      for (std::int64_t i = 0; i < rows; ++i)
        pairs[i] = {a.from(i, 0).data, out.from(i, column).data};
      return b_.multiply_rows(std::span(pairs).first(rows),
                              sdk::pointer(launch.inputs[op_.b_input]), offsets[2], 0, column,
                              op_.k, columns);
    }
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
