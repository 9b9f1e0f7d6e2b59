#pragma once

#include <backplane/sdk/window.hpp>

#include "primitive.hpp"

namespace backplane::cpu {

/// A convolution or one of its gradients, as one small product for each row and tap. It is slower
/// than oneDNN, but takes every op and needs no preparing. The operands lie as for
/// `onednn::convolution`.
void convolve_directly(const sdk::Convolution& op, const Layout& weights, int threads,
                       const Primitive::Pointers& operands);

}  // namespace backplane::cpu
