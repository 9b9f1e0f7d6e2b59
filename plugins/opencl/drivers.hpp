#pragma once

#include <string>

namespace backplane::opencl {

/// Whether no driver is installed, or what is wrong with each that is. OpenCL's loader passes over
/// a driver without a word.
std::string why_no_platform();

}  // namespace backplane::opencl
