#include "onednn_call.hpp"

namespace backplane::cpu::onednn {
namespace {

struct Product final : Primitive {
  std::string implementation() const override { return name; }
  bool run(const Pointers& operands, std::byte* scratch) const override {
    return steps.run(Needs::own_code, operands, scratch + scratch_offset);
  }

  Sequence steps;
  std::string name;
  std::uint64_t scratch_offset = 0;
};

}  // namespace

std::unique_ptr<Primitive> product(const Layout& c, const Layout& a, const Layout& b,
                                   sdk::ScratchPlan& scratch) {
  std::unique_ptr<Product> made;
  call_to_create([&] {
    const auto description =
        describe<dnnl::matmul>(std::tuple(), strided(a), strided(b), strided(c));
    if (!description || !std::string_view(description.impl_info_str()).starts_with("brg")) return;
    made = std::make_unique<Product>();
    made->name = description.impl_info_str();
    made->steps.add(description, {{DNNL_ARG_SRC, {strided(a), 0}},
                                  {DNNL_ARG_WEIGHTS, {strided(b), 1}},
                                  {DNNL_ARG_DST, {strided(c), 2}}});
    made->scratch_offset = scratch.reserve(made->steps.scratch_bytes());
  });
  return made;
}

bool multiply(Matrix<float> c, Matrix<const float> a, Matrix<const float> b, std::int64_t m,
              std::int64_t n, std::int64_t k, float alpha, float beta) {
#ifdef __x86_64__
  constexpr bool is_optimised = true;
#else
  constexpr bool is_optimised = false;  // Elsewhere dnnl_sgemm is reference code.
#endif
  const bool a_by_rows = a.column_stride == 1 && a.row_stride >= k;
  const bool b_by_rows = b.column_stride == 1 && b.row_stride >= n;
  return is_optimised && has_room_for_lazy_code() && call(Needs::static_objects, [&] {
           dnnl::error::wrap_c_api(
               dnnl_sgemm(a_by_rows ? 'N' : 'T', b_by_rows ? 'N' : 'T', m, n, k, alpha, a.data,
                          a_by_rows ? a.row_stride : a.column_stride, b.data,
                          b_by_rows ? b.row_stride : b.column_stride, beta, c.data, c.row_stride),
               "oneDNN could not multiply the matrices");
         });
}

}  // namespace backplane::cpu::onednn
