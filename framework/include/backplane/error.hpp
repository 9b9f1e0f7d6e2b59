#pragma once

#include <backplane/abi.h>

#include <backplane/export.hpp>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace backplane {

enum class ErrorCode : std::int32_t {
  failed = BP_FAILED,                      ///< None of the causes below.
  invalid_argument = BP_INVALID_ARGUMENT,  ///< The request is wrong, on any device.
  unsupported = BP_UNSUPPORTED,            ///< The request is right, but not done here.
  out_of_memory = BP_OUT_OF_MEMORY,        ///< The device stays usable.
  unavailable = BP_UNAVAILABLE,            ///< There is no such device.
  unusable = BP_UNUSABLE,                  ///< The device or its plugin is there, but is faulty.
  device_lost = BP_DEVICE_LOST,            ///< The device does no more work in this process.
  invalid_config = 100,                    ///< A config file, selector or option is wrong.
  forked = 101,                            ///< The handle belongs to the parent process.
  validation = 102,                        ///< The validator has found a bug in the host.
};

/// What Backplane throws. Header-only, so that plugins can throw it too.
class BACKPLANE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace backplane
