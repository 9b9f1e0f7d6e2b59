#include "portable.hpp"

#include <backplane/sdk/portable.hpp>

#include "kernels.hpp"

namespace backplane::cuda {
namespace {

constexpr const char* prelude = R"(
#define BP_KERNEL extern "C" __global__ __launch_bounds__(256)
#define BP_FUNCTION __device__ inline
#define BP_GLOBAL
#define BP_THREAD ((long)blockIdx.x * blockDim.x + threadIdx.x)
)";

/// It is loaded and launched as a host's module is.
class PortableKernel final : public sdk::portable::CompiledKernel {
 public:
  PortableKernel(CUDAContext& context, const std::string& source)
      : context_(context), module_(nullptr, {context}) {
    const char* const unfused = "--fmad=false";
    module_.reset(context.module_load(
        {sizeof(bp_module_code), BP_CODE_CUDA_SOURCE, source.c_str(), source.size(), &unfused, 1}));
    function_ = context.find_in(module_.get(), sdk::portable::kernel_name);
  }

  void launch(bp_queue queue, std::int64_t threads, std::span<const std::int64_t> words,
              std::span<void* const> memory) const override {
    std::vector<const void*> arguments{words.data()};
    for (void* const& pointer : memory) arguments.push_back(&pointer);
    const unsigned blocks = Modules::blocks_for(threads, 256);
    context_.on_queue(queue, [&](Queue& on) {
      context_.api().driver().launch(function_, blocks, 1, 1, 256, 1, 1, 0, on.stream,
                                     const_cast<void**>(arguments.data()), nullptr);
    });
  }

 private:
  struct Unload {
    void operator()(bp_module module) const noexcept { context.module_unload(module); }
    CUDAContext& context;
  };

  CUDAContext& context_;
  std::unique_ptr<bp_module_t, Unload> module_;
  CUfunction function_ = nullptr;
};

}  // namespace

std::unique_ptr<sdk::portable::CompiledKernel> PortableCompiler::compile(
    const std::string& source) {
  try {
    return std::make_unique<PortableKernel>(context_, prelude + source);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    sdk::decline(error.what());
  }
}

bp_address PortableCompiler::fault_record(bp_queue queue) {
  Fault* record = nullptr;
  context_.on_queue(queue, [&](Queue& on) { record = context_.fault_record(on); });
  return {record, 0};
}

std::unique_ptr<Kernel> prepare_portable(CUDAContext& context, sdk::Op& op) {
  return sdk::portable::prepare(context.compiler(), op);
}

}  // namespace backplane::cuda
