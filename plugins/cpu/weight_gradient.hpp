#pragma once

#include <backplane/sdk/loop.hpp>
#include <backplane/sdk/window.hpp>
#include <memory>

#include "primitive.hpp"

namespace backplane::cpu {

/// The weight gradient of a convolution with few channels, where oneDNN's kernels leave most of
/// the processor idle. It takes what `onednn::convolution` takes, and is null for other ops.
std::unique_ptr<Primitive> narrow_weight_gradient(const sdk::Convolution& op, const Layout& weights,
                                                  int threads, sdk::ScratchPlan& scratch);

}  // namespace backplane::cpu
