#!/usr/bin/env bash
# Installs what is missing, builds Backplane with its tests, and runs them. Arguments go to CMake.
# The build is in BACKPLANE_BUILD, or else in build/.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
build=${BACKPLANE_BUILD:-$root/build}
"$root/sdk/dependencies.sh" tests
"$root/sdk/build.sh" "$build" -DBUILD_TESTING=ON "$@"
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error
