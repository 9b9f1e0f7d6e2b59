#pragma once

#include <ATen/core/Generator.h>

#include "devices.hpp"

namespace torch_backplane {

at::Generator new_generator(c10::DeviceIndex index);
const at::Generator& default_generator(c10::DeviceIndex index);

/// Where a draw of `count` numbers starts, in the generator or else in the current device's own.
/// The generator moves on past them.
bp::RandomState take_random_state(const std::optional<at::Generator>& generator,
                                  std::int64_t count);

}  // namespace torch_backplane
