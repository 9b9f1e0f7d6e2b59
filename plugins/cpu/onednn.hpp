/// The plugin's use of oneDNN, in version 2.6 or 3, on f32 operands.
///
/// Each call to oneDNN runs on one thread, and the plugin's own pool shares the work out. oneDNN's
/// own threading gives wrong results if OpenMP grants fewer threads than it asked for.
#pragma once

#include <backplane/sdk/loop.hpp>
#include <backplane/sdk/window.hpp>
#include <memory>
#include <string>

#include "primitive.hpp"
#include "simd.hpp"

namespace backplane::cpu::onednn {

std::string version();
/// False for a build whose threads the plugin cannot switch off, such as one on TBB. Then, and once
/// the process is exiting, each function below declines, and the plugin's own kernels do the work.
bool is_usable();

/// Images are channels-last, and the weights and the bias dense. There is no activation. Null if
/// oneDNN has only a reference kernel for the op, or is known to get it wrong.
std::unique_ptr<Primitive> convolution(const sdk::Convolution& op, const Layout& weights,
                                       int threads, bool saves_scratch, sdk::ScratchPlan& scratch);

/// c = a b, for single matrices, on the calling thread. Null if oneDNN has no better kernel for
/// them than `multiply`.
std::unique_ptr<Primitive> product(const Layout& c, const Layout& a, const Layout& b,
                                   sdk::ScratchPlan& scratch);

/// As `Vectors::multiply`, for matrices with one stride of 1; for `c` that is the column stride.
/// False if it declined, and left `c` as it was.
bool multiply(Matrix<float> c, Matrix<const float> a, Matrix<const float> b, std::int64_t m,
              std::int64_t n, std::int64_t k, float alpha, float beta);

/// Throws `out_of_memory` if the process has little address space left. oneDNN's code generator
/// would crash without it.
void check_room_for_code();

}  // namespace backplane::cpu::onednn
