#!/usr/bin/env bash
# Builds and installs a release from the git history, unless that is done, and prints its folder,
# which has source/ and prefix/.
#
# Usage: tests/releases/build.sh COMMIT
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
commit=${1:?usage: $0 COMMIT}
folder=$root/build-releases/$commit
if [[ ! -e $folder/installed ]]; then
  if ! git -C "$root" cat-file -e "$commit^{commit}"; then
    echo "$0: this clone lacks the commit $commit; run git fetch --unshallow" >&2
    exit 1
  fi
  mkdir -p "$folder/source"
  git -C "$root" archive "$commit" | tar -x -C "$folder/source"
  "$folder/source/sdk/build.sh" "$folder/build" -DCMAKE_BUILD_TYPE=Release -DBUILD_TESTING=OFF \
    -DBACKPLANE_WITH_{CUDA,MPI}=OFF -DCMAKE_INSTALL_LIBDIR=lib >&2
  cmake --install "$folder/build" --prefix "$folder/prefix" >&2
  touch "$folder/installed"
fi
echo "$folder"
