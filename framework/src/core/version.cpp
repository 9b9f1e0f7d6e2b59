#include <backplane/version.hpp>

std::string_view backplane::version() { return BACKPLANE_VERSION_TEXT; }
