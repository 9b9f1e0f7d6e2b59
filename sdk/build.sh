#!/usr/bin/env bash
# Configures and builds Backplane in FOLDER, with Ninja and ccache where they are installed.
#
# Usage: sdk/build.sh FOLDER [CMAKE_OPTION...]
set -euo pipefail

folder=${1:?usage: $0 FOLDER [CMAKE_OPTION...]}
shift
options=()
if [[ ! -e $folder/CMakeCache.txt ]]; then
  command -v ninja >/dev/null && options+=(-G Ninja)
  command -v ccache >/dev/null && options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
fi
cmake -S "$(dirname "$0")/.." -B "$folder" "${options[@]}" "$@"
cmake --build "$folder" --parallel "$(nproc)"
