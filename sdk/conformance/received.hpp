/// Notes the launches that a plugin receives, so that a failure can show them. They differ from the
/// case's own call where the framework has broadcast, copied or decomposed it.
#pragma once

#include <backplane/abi.h>

#include <string>

namespace backplane::conformance {

/// A table that passes each call on to `table`. A process watches one plugin.
const bp_backend& watched(const bp_backend& table);

void forget_received();
/// The last few launches since then, as indented lines that each start with a line break.
std::string received();

}  // namespace backplane::conformance
