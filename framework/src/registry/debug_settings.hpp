#pragma once

#include "config/settings.hpp"

namespace backplane::detail {

/// The keys `validate` and `trace`, where they are set: by their variables, else by `settings`.
/// Throws `invalid_config` for a variable that means nothing.
Settings debug_settings(const Settings& settings);

}  // namespace backplane::detail
