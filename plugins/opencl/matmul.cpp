/// Products of f32 and f64 go to CLBlast, and the rest to the portable kernel.
#include "matmul.hpp"

#include <backplane/sdk/portable.hpp>

#include "gemm.hpp"

namespace backplane::opencl {
namespace {

class MatmulKernel final : public Kernel {
 public:
  MatmulKernel(SharedDevice& device, const sdk::Product& op, bool saves_scratch)
      : gemm_(device, op, saves_scratch), portable_(device.compiler, op) {}

  std::uint64_t scratch_bytes() const override { return gemm_.scratch_bytes(); }

  void launch(bp_queue queue, const bp_launch& launch) override {
    const double alpha = launch.scalars[0].value.f64;
    const double beta = launch.scalars[1].value.f64;
    if (alpha == 0) return portable_(queue, launch, 0, beta);
    if (beta == 0 && gemm_.always_reads_output()) portable_(queue, launch, 0, 0, false);
    gemm_(Queue::of(queue), launch, alpha, beta);
    if (portable_.has_epilogue()) portable_(queue, launch, 0, 1);
  }

 private:
  Gemm gemm_;
  sdk::portable::Matmul portable_;
};

/// It takes a call for each matrix of a batch, which many small ones do not repay.
bool suits_clblast(const sdk::Product& op) {
  const DType dtype = op.out.dtype;
  const bool is_many_small = op.out.count() >= 16 * op.m * op.n && op.m * op.n * op.k < 1 << 18;
  return size_of(dtype) >= 4 && op.a.dtype == dtype && op.b.dtype == dtype && op.k > 0 &&
         !is_many_small && !sdk::portable::has_few_long_sums(op);
}

}  // namespace

std::unique_ptr<Kernel> prepare_matmul(SharedDevice& device, sdk::Op& op) {
  const sdk::Product product(op);
  if (!suits_clblast(product)) return sdk::portable::prepare(device.compiler, op);
  if (product.out.dtype == DType::f64 && !device.compiler.has_f64())
    sdk::decline("the device has no f64");
  return std::make_unique<MatmulKernel>(device, product, op.saves_scratch());
}

}  // namespace backplane::opencl
