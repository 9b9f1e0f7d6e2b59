#include "structured.hpp"

namespace torch_backplane {
namespace {

/// out = beta * addend + alpha * a @ b. With a beta of 0, the addend is not read.
void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& addend = {},
                   const at::Scalar& beta = 0, const at::Scalar& alpha = 1) {
  TORCH_CHECK(a.dtype() == b.dtype(),
              "expected mat1 and mat2 to have the same dtype, but got: ", a.dtype(),
              " != ", b.dtype());
  ops::MatmulOptions options{.alpha = alpha.toDouble()};
  if (beta.equal(1) && !addend.is_alias_of(out)) {
    options.bias = view(addend);
  } else if (beta.toDouble() != 0) {
    if (!addend.is_same(out)) out.copy_(addend);
    options.beta = beta.toDouble();
  }
  if (!out.is_floating_point()) {
    options.alpha = std::trunc(options.alpha);
    options.beta = std::trunc(options.beta);
  }
  ops::matmul(current_stream(), view(out), view(apart_from(out, a, false)),
              view(apart_from(out, b, false)), options);
}

void plain_product(const Outputs& out, const Tensor& a, const Tensor& b) {
  multiply_into(out[0], a, b);
}

void added_product(const Outputs& out, const Tensor& addend, const Tensor& a, const Tensor& b,
                   const at::Scalar& beta, const at::Scalar& alpha) {
  multiply_into(out[0], a, b, addend, beta, alpha);
}

struct Dot : at::impl::MetaBase {
  void meta(const Tensor& a, const Tensor& b) {
    TORCH_CHECK(a.dim() == 1 && b.dim() == 1, "1D tensors expected, but got ", a.dim(), "D and ",
                b.dim(), "D tensors");
    set_output_contiguous(0, {}, a.options());
  }
};

}  // namespace

void define_products() {
  using namespace at::meta;
  define_structured<structured_mm>("mm", plain_product);
  define_structured<structured_bmm>("bmm", plain_product);
  define_structured<Dot>("dot", plain_product);
  define_structured<Dot>("vdot", plain_product);
  define_structured<structured_addmm>("addmm", added_product);
  define_structured<structured_addmv>("addmv", added_product);
  define_structured<structured_baddbmm>("baddbmm", added_product);
}

}  // namespace torch_backplane
