#include <clblast.h>

#include <backplane/sdk/product.hpp>
#include <limits>

#include "data.hpp"
#include "elementwise.hpp"

namespace backplane::opencl {
namespace {

/// CLBlast's kernels count elements in an `int`.
constexpr std::uint64_t blas_reach = std::numeric_limits<int>::max() * sizeof(float);
constexpr auto row_major = clblast::Layout::kRowMajor;

/// Its codes include OpenCL's.
void check_blas(clblast::StatusCode status, const char* call) {
  check(static_cast<cl_int>(status), call);
}

/// CLBlast builds its programs in its first call, which must not be a launch: those do not block.
void build_blas(SharedDevice& device) {
  const std::lock_guard lock(device.blas_mutex);
  if (device.blas_is_built) return;
  std::array<float, 3> numbers{};
  const auto buffer = BACKPLANE_CL_MAKE(clCreateBuffer, device.context.get(), CL_MEM_COPY_HOST_PTR,
                                        sizeof(numbers), numbers.data());
  cl_command_queue queue = device.service.get();
  check_blas(
      clblast::Gemm(row_major, clblast::Transpose::kNo, clblast::Transpose::kNo, 1, 1, 1, 1.0F,
                    buffer.get(), 0, 1, buffer.get(), 1, 1, 0.0F, buffer.get(), 2, 1, &queue),
      "CLBlast's Gemm");
  BACKPLANE_CL(clFinish, queue);
  device.blas_is_built = true;
}

struct BlasMatrix {
  explicit BlasMatrix(const Layout& layout) : extent(layout.extent()) {
    const auto order = sdk::BlasOrder::of(layout);
    if (!order) sdk::decline("CLBlast needs a stride of 1 along the rows or the columns");
    if (extent > blas_reach) sdk::decline("CLBlast takes no operand of 2^31 elements or more");
    transpose = order->by_rows ? clblast::Transpose::kNo : clblast::Transpose::kYes;
    leading = static_cast<std::size_t>(order->leading);
  }

  /// The operand's first element in its buffer.
  std::size_t start(const Address& address) const {
    if (address.offset + extent > blas_reach) {
      sdk::decline(
          "CLBlast reaches only the first 2^31 elements of a buffer; give the operand its own");
    }
    return address.offset / sizeof(float);
  }

  std::uint64_t extent;
  clblast::Transpose transpose;
  std::size_t leading;
};

class Gemm {
 public:
  Gemm(SharedDevice& device, const sdk::Product& op)
      : c_(op.out),
        a_(op.a),
        b_(op.b),
        m_(op.m),
        n_(op.n),
        k_(op.k),
        batch_(sdk::make_loop(sdk::Order::memory, sdk::leading(op.out.shape, 2), op.out.strides,
                              op.a.strides, op.b.strides)) {
    build_blas(device);
    // An offset other than 0 needs the most.
    cl_command_queue queue = device.service.get();
    check_blas(clblast::GemmTempBufferSize<float>(row_major, a_.transpose, b_.transpose, m_, n_, k_,
                                                  1, a_.leading, 1, b_.leading, 1, c_.leading,
                                                  &queue, scratch_bytes_),
               "CLBlast's GemmTempBufferSize");
  }

  std::uint64_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(cl_command_queue queue, const Address& c, const Address& a, const Address& b,
                  float alpha, float beta, const Address& scratch) const {
    // CLBlast takes no offset into its scratch memory. Given none, it allocates its own.
    cl_mem temporary = scratch_bytes_ > 0 && scratch.offset == 0 ? memory_of(scratch) : nullptr;
    for (std::int64_t i = 0; i < batch_.count; ++i) {
      const auto at = batch_.offsets(i);
      check_blas(clblast::Gemm(row_major, a_.transpose, b_.transpose, m_, n_, k_, alpha,
                               memory_of(a), a_.start(a) + at[1], a_.leading, memory_of(b),
                               b_.start(b) + at[2], b_.leading, beta, memory_of(c),
                               c_.start(c) + at[0], c_.leading, &queue, nullptr, temporary),
                 "CLBlast's Gemm");
    }
  }

 private:
  BlasMatrix c_, a_, b_;
  std::size_t m_, n_, k_;
  sdk::Loop<3> batch_;
  std::size_t scratch_bytes_ = 0;
};

class MatmulKernel final : public Kernel {
 public:
  MatmulKernel(SharedDevice& device, sdk::Op& op)
      : op_(op),
        zero_(device, op_.out),
        scale_(device, {sdk::Binary::scale}, op_.out, op_.out, op_.out) {
    if (op_.k > 0) gemm_.emplace(device, op_);
    if (const auto formula = sdk::epilogue_of(op_.bias.has_value(), op_.activation))
      epilogue_.emplace(device, *formula, op_.out, op_.out, op_.bias.value_or(op_.out));
  }

  std::uint64_t scratch_bytes() const override { return gemm_ ? gemm_->scratch_bytes() : 0; }

  void launch(bp_queue handle, const bp_launch& launch) override {
    const Queue& queue = Queue::of(handle);
    const Address& out = launch.outputs[0];
    const auto alpha = static_cast<float>(launch.scalars[0].value.f64);
    const auto beta = static_cast<float>(launch.scalars[1].value.f64);
    if (gemm_ && alpha != 0) {
      (*gemm_)(queue.get(), out, launch.inputs[op_.a_input], launch.inputs[op_.b_input], alpha,
               beta, launch.scratch);
    } else if (beta == 0) {
      zero_(queue, out, 0);
    } else {
      scale_(queue, out, out, out, beta);
    }
    if (epilogue_) (*epilogue_)(queue, out, out, op_.bias ? launch.inputs[2] : out);
  }

 private:
  sdk::Product op_;
  std::optional<Gemm> gemm_;
  Filler zero_;  ///< These two stand in for a product that is empty, or whose alpha is 0.
  Mapper scale_;
  std::optional<Mapper> epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_matmul(SharedDevice& device, sdk::Op& op) {
  return std::make_unique<MatmulKernel>(device, op);
}

}  // namespace backplane::opencl
