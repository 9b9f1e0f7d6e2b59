/// Turns a host's own code into what the driver loads.
#pragma once

#include <backplane/extensions.h>

#include <backplane/sdk/settings.hpp>
#include <string>
#include <string_view>

#include "api.hpp"

namespace backplane::cuda {

/// A cubin for `architecture`, such as 90, or PTX if NVRTC does not know that one. Throws
/// `invalid_argument` with the compiler's log; a log of warnings goes to Backplane's.
std::string compile_source(const Nvrtc& nvrtc, const bp_module_code& code, int architecture,
                           const sdk::Settings& settings);

/// The driver is told no size, and trusts the offsets in a binary. Throws `invalid_argument` unless
/// this is PTX, or a fatbin or cubin whose parts all lie within it.
void check_binary(std::string_view binary);

}  // namespace backplane::cuda
