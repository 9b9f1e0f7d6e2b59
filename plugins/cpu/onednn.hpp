/// All use of oneDNN, in version 2.6 or 3. Operands are f32. Call it only while holding a `Team`,
/// and with as many threads each time.
#pragma once

#include <backplane/sdk/loop.hpp>
#include <backplane/sdk/window.hpp>
#include <memory>
#include <string>

#include "primitive.hpp"
#include "simd.hpp"

namespace backplane::cpu::onednn {

std::string version();

/// Images are channels-last, and the weights and the bias dense. There is no activation.
std::unique_ptr<Primitive> convolution(const sdk::Convolution& op, const Layout& weights,
                                       sdk::ScratchPlan& scratch);

/// c = a b, for single matrices. Null if oneDNN has no better kernel for them than `multiply`.
std::unique_ptr<Primitive> product(const Layout& c, const Layout& a, const Layout& b,
                                   sdk::ScratchPlan& scratch);

/// As `Vectors::multiply`, for matrices with one stride of 1; for `c` that is the column stride.
void multiply(Matrix<float> c, Matrix<const float> a, Matrix<const float> b, std::int64_t m,
              std::int64_t n, std::int64_t k, float alpha, float beta);

}  // namespace backplane::cpu::onednn
