#include "drivers.hpp"

#include <dlfcn.h>
#include <glob.h>

#include <cstdlib>
#include <fstream>
#include <span>

namespace backplane::opencl {
namespace {

/// An .icd file has the name of the driver's library.
std::string fault_of(const char* icd_file) {
  std::string library;
  if (!std::getline(std::ifstream(icd_file), library) || library.empty())
    return "is empty, or cannot be read";
  if (dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) return "offers no platform";
  return std::string("does not load: ") + dlerror();
}

}  // namespace

std::string why_no_platform() {
  const char* variable = secure_getenv("OCL_ICD_VENDORS");
  const std::string place = variable != nullptr ? variable : "/etc/OpenCL/vendors";
  glob_t files{};
  glob((place.ends_with(".icd") ? place : place + "/*.icd").c_str(), 0, nullptr, &files);
  std::string reason;
  for (const char* file : std::span(files.gl_pathv, files.gl_pathc))
    reason += (reason.empty() ? "" : "; ") +
              ("the driver of " + (std::string(file) + " ") + fault_of(file));
  globfree(&files);
  if (reason.empty()) reason = "no OpenCL driver is installed; install the one for your device";
  return variable != nullptr ? reason + "; OCL_ICD_VENDORS is \"" + place + "\"" : reason;
}

}  // namespace backplane::opencl
