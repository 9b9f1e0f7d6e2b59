#include <backplane/sdk/export.hpp>

#include "toy_backend.hpp"

BACKPLANE_PLUGIN(toy, backplane::test::ToyBackend)
