/// The decompositions of the ops of images.cpp.
#pragma once

#include "ops/decomposition.hpp"

namespace backplane::detail {

void decompose_conv2d(Decomposition& tile);
void decompose_conv2d_backward_input(Decomposition& tile);
void decompose_conv2d_backward_weight(Decomposition& tile);
void decompose_max_pool2d(Decomposition& tile);
void decompose_max_pool2d_backward(Decomposition& tile);
void decompose_avg_pool2d(Decomposition& tile);
void decompose_avg_pool2d_backward(Decomposition& tile);

}  // namespace backplane::detail
