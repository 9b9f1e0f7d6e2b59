#include "elementwise.hpp"

namespace backplane::cuda {
namespace {

class ElementwiseKernel final : public GpuKernel {
 public:
  ElementwiseKernel(CUDAContext& context, sdk::Op& op, sdk::Formula formula)
      : GpuKernel(context),
        binary_(formula.binary),
        mapper_(context, binary_, formula.unary, op.output(), op.input(0),
                op.input(binary_ == Binary::none ? 0 : 1)) {}

 private:
  void run(Queue& queue, const bp_launch& launch) const override {
    const auto scalar = [&](int i) {
      return binary_ == Binary::axpby ? launch.scalars[i].value.f64 : 0;
    };
    mapper_(queue.stream, sdk::pointer(launch.outputs[0]), sdk::pointer(launch.inputs[0]),
            binary_ == Binary::none ? nullptr : sdk::pointer(launch.inputs[1]), scalar(0),
            scalar(1));
  }

  Binary binary_;
  Mapper mapper_;
};

}  // namespace

Mapper::Mapper(CUDAContext& context, Binary binary, Unary unary, const sdk::Operand& out,
               const sdk::Operand& a, const sdk::Operand& b) {
  const std::int64_t width = pack_width(out.dtype);
  params_.binary = binary;
  params_.unary = unary;
  params_.walk = packed_walk_of(
      sdk::make_loop(sdk::Order::memory, out.shape, out.strides, a.strides, b.strides), width,
      {&out, &a, &b});
  function_ = context.modules().find<MapParams>(Module::elementwise, typed_name("map", out.dtype),
                                                items_of(params_.walk, width));
}

void Mapper::operator()(cudaStream_t stream, void* out, const void* a, const void* b, double alpha,
                        double beta) const {
  MapParams params = params_;
  params.out = out;
  params.a = a;
  params.b = b;
  params.alpha = alpha;
  params.beta = beta;
  function_(stream, params);
}

std::optional<Mapper> make_epilogue(CUDAContext& context, const sdk::Operand& out,
                                    const sdk::Operand* bias, Activation activation) {
  const auto formula = sdk::epilogue_of(bias != nullptr, activation);
  if (!formula) return std::nullopt;
  return Mapper(context, formula->binary, formula->unary, out, out, bias != nullptr ? *bias : out);
}

std::unique_ptr<Kernel> prepare_elementwise(CUDAContext& context, sdk::Op& op) {
  return std::make_unique<ElementwiseKernel>(context, op, sdk::formula_of(op));
}

}  // namespace backplane::cuda
