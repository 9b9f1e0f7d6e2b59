#!/usr/bin/env bash
# Installs what is missing, builds Backplane with its tests, and runs them. Arguments go to CMake.
# The build is in BACKPLANE_BUILD, or else in build/.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
build=${BACKPLANE_BUILD:-$root/build}
"$root/sdk/dependencies.sh" tests
"$root/sdk/build.sh" "$build" -DBUILD_TESTING=ON "$@"
# GCC 12's LeakSanitizer misjudges the thread-local storage of loaded libraries, and crashes.
export ASAN_OPTIONS=intercept_tls_get_addr=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error
