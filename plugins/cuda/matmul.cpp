#include <backplane/sdk/product.hpp>
#include <limits>

#include "convert.hpp"
#include "elementwise.hpp"

namespace backplane::cuda {
namespace {

int blas_int(std::int64_t value) {
  if (value > std::numeric_limits<int>::max())
    sdk::decline("cuBLAS takes no size or stride of 2^31 or more");
  return static_cast<int>(value);
}

/// cuBLAS is column-major, and so sees a matrix that lies by rows as its transpose.
struct BlasMatrix {
  explicit BlasMatrix(const Layout& layout) {
    const auto order = sdk::BlasOrder::of(layout);
    if (!order) sdk::decline("cuBLAS needs a stride of 1 along the rows or the columns");
    operation = order->by_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
    leading = blas_int(order->leading);
  }

  cublasOperation_t operation;
  int leading;
};

/// It computes the transpose of the output: b' a'.
class Gemm {
 public:
  Gemm(CUDAContext& context, const sdk::Product& op, bool allows_tf32)
      : blas_(context.api().blas()),
        c_(op.out),
        a_(op.a),
        b_(op.b),
        m_(blas_int(op.m)),
        n_(blas_int(op.n)),
        k_(blas_int(op.k)),
        size_(static_cast<std::int64_t>(size_of(op.out.dtype))),
        batch_(sdk::make_loop(sdk::Order::memory, sdk::leading(op.out.shape, 2), op.out.strides,
                              op.a.strides, op.b.strides)) {
    switch (op.out.dtype) {
      case DType::f16: type_ = CUDA_R_16F; break;
      case DType::bf16: type_ = CUDA_R_16BF; break;
      case DType::f64:
        type_ = CUDA_R_64F;
        compute_ = CUBLAS_COMPUTE_64F;
        break;
      default: compute_ = allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F; break;
    }
  }

  void operator()(cublasHandle_t handle, std::byte* c, const std::byte* a, const std::byte* b,
                  double alpha, double beta) const {
    const std::array<float, 2> narrow{static_cast<float>(alpha), static_cast<float>(beta)};
    const void* alphas = type_ == CUDA_R_64F ? static_cast<const void*>(&alpha) : narrow.data();
    const void* betas = type_ == CUDA_R_64F ? static_cast<const void*>(&beta) : &narrow[1];
    if (batch_.count == 1) {
      return blas_.cublasGemmEx(handle, b_.operation, a_.operation, n_, m_, k_, alphas, b, type_,
                                b_.leading, a, type_, a_.leading, betas, c, type_, c_.leading,
                                compute_, CUBLAS_GEMM_DEFAULT);
    }
    const auto& strides = batch_.inner().strides;
    batch_.for_each_run(0, batch_.count, std::numeric_limits<int>::max(),
                        [&](const auto& at, std::int64_t, std::int64_t count) {
                          blas_.cublasGemmStridedBatchedEx(
                              handle, b_.operation, a_.operation, n_, m_, k_, alphas,
                              b + at[2] * size_, type_, b_.leading, strides[2], a + at[1] * size_,
                              type_, a_.leading, strides[1], betas, c + at[0] * size_, type_,
                              c_.leading, strides[0], static_cast<int>(count), compute_,
                              CUBLAS_GEMM_DEFAULT);
                        });
  }

 private:
  const Blas& blas_;
  BlasMatrix c_, a_, b_;
  int m_, n_, k_;
  std::int64_t size_;
  sdk::Loop<3> batch_;
  cudaDataType type_ = CUDA_R_32F;
  cublasComputeType_t compute_ = CUBLAS_COMPUTE_32F;
};

class MatmulKernel final : public GpuKernel {
 public:
  MatmulKernel(CUDAContext& context, sdk::Op& op)
      : GpuKernel(context),
        op_(op),
        zero_(context, op_.out),
        scale_(context, Binary::scale, Unary::none, op_.out, op_.out, op_.out) {
    if (op_.k > 0) gemm_.emplace(context, op_, op.allows_tf32());
    epilogue_ = make_epilogue(context, op_.out, op_.bias ? &*op_.bias : nullptr, op_.activation);
  }

 private:
  void run(Queue& queue, const bp_launch& launch) const override {
    std::byte* out = sdk::pointer(launch.outputs[0]);
    const double beta = launch.scalars[1].value.f64;
    if (gemm_ && launch.scalars[0].value.f64 != 0) {
      (*gemm_)(queue.for_ops.blas(), out, sdk::pointer(launch.inputs[op_.a_input]),
               sdk::pointer(launch.inputs[op_.b_input]), launch.scalars[0].value.f64, beta);
    } else if (beta == 0) {
      zero_(queue.stream, out, 0);
    } else {
      scale_(queue.stream, out, out, out, beta);
    }
    if (epilogue_)
      (*epilogue_)(queue.stream, out, out, op_.bias ? sdk::pointer(launch.inputs[2]) : nullptr);
  }

  sdk::Product op_;
  std::optional<Gemm> gemm_;
  Filler zero_;  ///< These two stand in for a product that is empty, or whose alpha is 0.
  Mapper scale_;
  std::optional<Mapper> epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_matmul(CUDAContext& context, sdk::Op& op) {
  // cuBLAS takes no factors of two dtypes.
  if (op.is_mixed()) return prepare_portable(context, op);
  return std::make_unique<MatmulKernel>(context, op);
}

}  // namespace backplane::cuda
