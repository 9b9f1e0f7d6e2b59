#pragma once

#include <backplane/device.hpp>

namespace backplane::detail {

/// Throws `Error` unless the device itself adds two small vectors, rightly and in good time. Many
/// machines have an OpenCL driver that lists a device and cannot build a kernel for it.
void run_smoke_test(const Device& device);

}  // namespace backplane::detail
