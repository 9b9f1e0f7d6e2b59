/// The decompositions of the ops of rows.cpp. Each folds a row a few times, and then maps it.
#pragma once

#include "ops/decomposition.hpp"

namespace backplane::detail {

void decompose_softmax(Decomposition& tile);
void decompose_log_softmax(Decomposition& tile);
void decompose_cross_entropy(Decomposition& tile);
void decompose_layer_norm(Decomposition& tile);
void decompose_rms_norm(Decomposition& tile);

}  // namespace backplane::detail
