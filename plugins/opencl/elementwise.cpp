#include "elementwise.hpp"

namespace backplane::opencl {
namespace {

class ElementwiseKernel final : public Kernel {
 public:
  ElementwiseKernel(SharedDevice& device, sdk::Op& op, sdk::Formula formula)
      : second_(formula.binary == sdk::Binary::none ? 0 : 1),
        has_scalars_(formula.binary == sdk::Binary::axpby),
        mapper_(device, formula, op.output(), op.input(0), op.input(second_)) {}

  void launch(bp_queue queue, const bp_launch& launch) override {
    const auto scalar = [&](int i) { return has_scalars_ ? launch.scalars[i].value.f64 : 0; };
    mapper_(Queue::of(queue), launch.outputs[0], launch.inputs[0], launch.inputs[second_],
            scalar(0), scalar(1));
  }

 private:
  std::size_t second_;  ///< The input that is `b`.
  bool has_scalars_;
  Mapper mapper_;
};

}  // namespace

Mapper::Mapper(SharedDevice& device, sdk::Formula formula, const Layout& out, const Layout& a,
               const Layout& b)
    : function_(device, Module::elementwise, "map"),
      walk_(sdk::make_loop(sdk::Order::memory, out.shape, out.strides, a.strides, b.strides)),
      formula_(formula) {}

void Mapper::operator()(Queue& queue, const Address& out, const Address& a, const Address& b,
                        double alpha, double beta) const {
  function_(queue, walk_.count, walk_, out, a, b, formula_.binary, formula_.unary,
            static_cast<float>(alpha), static_cast<float>(beta));
}

std::unique_ptr<Kernel> prepare_elementwise(SharedDevice& device, sdk::Op& op) {
  return std::make_unique<ElementwiseKernel>(device, op, sdk::formula_of(op));
}

}  // namespace backplane::opencl
