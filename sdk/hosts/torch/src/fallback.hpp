/// Ops that have no kernel here run on PyTorch's own CPU, and never silently.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torch_backplane {

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack);
/// Counts a call and warns of the first; or throws, if the current device's config forbids it.
void note_fallback(const std::string& op);

c10::Dict<std::string, std::int64_t> fallback_counts();
void reset_fallback_counts();

}  // namespace torch_backplane
