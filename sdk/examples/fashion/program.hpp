#pragma once

#include "team.hpp"

namespace fashion {

/// Reads the command line, trains, and prints the results on rank 0. Gives the exit status.
int run(int argc, char** argv, const char* name, const Team& team = {});

}  // namespace fashion
