#pragma once

#include <backplane/export.hpp>
#include <string_view>

/// The version of these headers. Within a major version, the API only grows.
#define BACKPLANE_VERSION_MAJOR 1
#define BACKPLANE_VERSION_MINOR 1
#define BACKPLANE_VERSION_PATCH 0

namespace backplane {

/// The version of the library that is loaded, such as "1.1.0".
BACKPLANE_API std::string_view version();

}  // namespace backplane
