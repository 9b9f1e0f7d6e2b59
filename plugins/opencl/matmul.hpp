#pragma once

#include <backplane/device_context.hpp>

#include "devices.hpp"

namespace backplane::opencl {

std::unique_ptr<Kernel> prepare_matmul(SharedDevice& device, sdk::Op& op);

}  // namespace backplane::opencl
