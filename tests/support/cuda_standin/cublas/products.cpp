/// GEMM and scaling, column-major as in the cuBLAS manual.
#include <algorithm>
#include <cstring>

#include "core/numeric.hpp"
#include "core/queue.hpp"
#include "cublas/blas_call.hpp"

using namespace cuda_standin;

namespace {

/// Only the start of a workspace is overwritten, since the whole is tens of MiB.
constexpr size_t scribbled_bytes = 64 << 10;

/// Alpha or beta: read at the call from the host, but when the work runs from the device.
class Scalar {
 public:
  Scalar(const BlasHandle& blas, Operands& operands, cudaDataType type, const void* pointer)
      : type_(type) {
    require(pointer != nullptr, "alpha or beta is null");
    if (blas.pointer_mode == CUBLAS_POINTER_MODE_DEVICE) {
      operands.add("alpha or beta", pointer, size_of(type), Place::anywhere_visible, size_of(type));
      on_device_ = pointer;
      return;
    }
    const Allocation* allocation = allocation_near(pointer);
    require(!allocation || allocation->pinned,
            "alpha or beta is on the device in host pointer mode");
    value_ = load(type, pointer, 0);
  }

  double value() const { return on_device_ ? load(type_, on_device_, 0) : value_; }

 private:
  cudaDataType type_;
  const void* on_device_ = nullptr;
  double value_ = 0;
};

struct Matrix {
  const void* data;
  cudaDataType type;
  int leading;
  long long batch_stride = 0;
  cublasOperation_t operation = CUBLAS_OP_N;

  /// Where element (row, column) of op(matrix) is.
  size_t index(size_t batch, size_t row, size_t column) const {
    if (operation != CUBLAS_OP_N) std::swap(row, column);
    return batch * batch_stride + column * leading + row;
  }
};

struct Gemm {
  int m, n, k;
  Matrix a, b, c;
  cublasComputeType_t compute;
  int batches = 1;
};

bool supported(const Gemm& g) {
  const cudaDataType in = g.a.type;
  if (in != g.b.type) return false;
  switch (g.compute) {
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: return in == CUDA_R_64F && g.c.type == in;
    case CUBLAS_COMPUTE_32F_FAST_TF32: return in == CUDA_R_32F && g.c.type == in;
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      return (in == CUDA_R_16F || in == CUDA_R_16BF || in == CUDA_R_32F) &&
             (g.c.type == in || g.c.type == CUDA_R_32F);
    default: return false;
  }
}

bool uses_tf32(const BlasHandle& blas, cublasComputeType_t compute) {
  const int mode = blas.math_mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  return sabotaged(Sabotage::leave_tf32_on) || compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
         (compute == CUBLAS_COMPUTE_32F && mode == CUBLAS_TF32_TENSOR_OP_MATH);
}

/// `rows` and `columns` are those of op(matrix); it is not touched if `batches` is 0.
void add_matrix(Operands& operands, const char* name, const Matrix& matrix, int rows, int columns,
                int batches) {
  require(matrix.operation <= CUBLAS_OP_C, "not an operation");
  require(matrix.batch_stride >= 0, "a batch stride is negative");
  const int least = std::max(1, matrix.operation == CUBLAS_OP_N ? rows : columns);
  if (matrix.leading < least) {
    violate(std::string("the leading dimension of ") + name + " is " +
            std::to_string(matrix.leading) + " but must be at least " + std::to_string(least));
  }
  if (rows == 0 || columns == 0 || batches == 0) return;
  const size_t elements = matrix.index(batches - 1, rows - 1, columns - 1) + 1;
  const size_t width = size_of(matrix.type);
  operands.add(name, matrix.data, elements * width, Place::own_device, width);
}

template <class T>
std::vector<T> columns_of(const Matrix& matrix, size_t batch, size_t rows, size_t columns,
                          bool tf32) {
  std::vector<T> packed(rows * columns);
  T* next = packed.data();
  for (size_t column = 0; column < columns; ++column) {
    for (size_t row = 0; row < rows; ++row) {
      *next++ =
          static_cast<T>(load(matrix.type, matrix.data, matrix.index(batch, row, column), tf32));
    }
  }
  return packed;
}

template <class T>
void run_gemm(const Gemm& g, double alpha, double beta, bool tf32) {
  const size_t m = g.m, n = g.n, k = g.k;
  for (int batch = 0; batch < g.batches; ++batch) {
    std::vector<T> sums(m * n);
    if (alpha != 0) {
      multiply_add(n, m, k, columns_of<T>(g.b, batch, k, n, tf32).data(),
                   columns_of<T>(g.a, batch, m, k, tf32).data(), sums.data());
    }
    for (size_t column = 0; column < n; ++column) {
      for (size_t row = 0; row < m; ++row) {
        blend(g.c.type, const_cast<void*>(g.c.data), g.c.index(batch, row, column),
              alpha * sums[column * m + row], beta);
      }
    }
  }
}

void enqueue_gemm(cublasHandle_t handle, Gemm g, const void* alpha_pointer,
                  const void* beta_pointer) {
  const BlasHandle& blas = find_current<BlasHandle>(handle);
  Operands operands(find_current_stream(blas.stream).device);
  if (sabotaged(Sabotage::swap_leading_dimensions)) std::swap(g.a.leading, g.b.leading);
  require(g.m >= 0 && g.n >= 0 && g.k >= 0 && g.batches >= 0, "a size is negative");
  if (!supported(g)) throw Failure{cudaErrorNotSupported};

  const bool empty = g.m == 0 || g.n == 0 || g.batches == 0;
  add_matrix(operands, "A", g.a, g.m, g.k, empty ? 0 : g.batches);
  add_matrix(operands, "B", g.b, g.k, g.n, empty ? 0 : g.batches);
  add_matrix(operands, "C", g.c, g.m, g.n, g.batches);
  if (empty) return;
  require(g.k == 0 || (g.c.data != g.a.data && g.c.data != g.b.data), "C is also an input");
  require(g.batches == 1 || g.c.batch_stride != 0, "every batch writes the same C");
  operands.add("the workspace", blas.workspace, blas.workspace_bytes, Place::own_device);

  const bool wide = g.c.type == CUDA_R_64F;
  const Scalar alpha(blas, operands, wide ? CUDA_R_64F : CUDA_R_32F, alpha_pointer);
  const Scalar beta(blas, operands, wide ? CUDA_R_64F : CUDA_R_32F, beta_pointer);
  const bool tf32 = uses_tf32(blas, g.compute);
  void* const workspace = blas.workspace;
  const size_t scribbled = std::min(blas.workspace_bytes, scribbled_bytes);
  enqueue(blas.stream, std::move(operands), [=] {
    if (scribbled != 0) std::memset(workspace, 0xff, scribbled);
    (wide ? run_gemm<double> : run_gemm<float>)(g, alpha.value(), beta.value(), tf32);
  });
}

}  // namespace

extern "C" {

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long stride_a, const void* b,
                                          cudaDataType b_type, int ldb, long long stride_b,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long stride_c, int batches,
                                          cublasComputeType_t compute, cublasGemmAlgo_t) {
  const Matrix left{a, a_type, lda, stride_a, op_a}, right{b, b_type, ldb, stride_b, op_b};
  const Gemm gemm{m, n, k, left, right, {c, c_type, ldc, stride_c}, compute, batches};
  return blas_call(__func__, fault::launching, [&] { enqueue_gemm(handle, gemm, alpha, beta); });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t) {
  const Matrix left{a, a_type, lda, 0, op_a}, right{b, b_type, ldb, 0, op_b};
  const Gemm gemm{m, n, k, left, right, {c, c_type, ldc}, compute};
  return blas_call(__func__, fault::launching, [&] { enqueue_gemm(handle, gemm, alpha, beta); });
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const float* alpha, const float* a, int lda,
                           const float* b, int ldb, const float* beta, float* c, int ldc) {
  const Matrix left{a, CUDA_R_32F, lda, 0, op_a}, right{b, CUDA_R_32F, ldb, 0, op_b};
  const Gemm gemm{m, n, k, left, right, {c, CUDA_R_32F, ldc}, CUBLAS_COMPUTE_32F};
  return blas_call(__func__, fault::launching, [&] { enqueue_gemm(handle, gemm, alpha, beta); });
}

cublasStatus_t cublasSscal(cublasHandle_t handle, int n, const float* alpha, float* x, int step) {
  return blas_call(__func__, fault::launching, [&] {
    const BlasHandle& blas = find_current<BlasHandle>(handle);
    Operands operands(find_current_stream(blas.stream).device);
    if (n <= 0 || step <= 0) return;
    const size_t extent = static_cast<size_t>(n - 1) * step + 1;
    operands.add("x", x, extent * sizeof(float), Place::own_device, sizeof(float));
    const Scalar scale(blas, operands, CUDA_R_32F, alpha);
    enqueue(blas.stream, std::move(operands), [=] {
      const auto factor = static_cast<float>(scale.value());
      for (size_t i = 0; i < extent; i += step) x[i] *= factor;
    });
  });
}

}  // extern "C"
