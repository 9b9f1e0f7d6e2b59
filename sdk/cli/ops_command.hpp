/// `backplane ops`.
#pragma once

#include "commands.hpp"

namespace backplane::cli {

/// Prints each standard op's definition, and its route on the device. Returns the exit status.
int list_ops(Registry& registry, const Arguments& arguments);

}  // namespace backplane::cli
