#pragma once

#include "commands.hpp"

namespace backplane::cli {

/// Prints a device's latency, bandwidth, and matmul and convolution rates. Returns the exit status.
int bench(const Registry& registry, const Arguments& arguments);

}  // namespace backplane::cli
