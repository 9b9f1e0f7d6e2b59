#!/usr/bin/env bash
# Runs the hosts, plugins, templates and config file of each release against the build of
# tests/run.sh, as binaries and recompiled. Arguments go to unittest.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
export BACKPLANE_BUILD=${BACKPLANE_BUILD:-$here/../../build}
today=$here/../../build-releases/today
cmake --install "$BACKPLANE_BUILD" --prefix "$today" >/dev/null

# Compiles a release's sources against the install in PREFIX.
compile() { # RELEASE PREFIX NAME TARGET...
  cmake -S "$here/against" -B "$1/$3" -G Ninja -DRELEASE="$1/source" -DCMAKE_PREFIX_PATH="$2" >/dev/null
  cmake --build "$1/$3" --parallel "$(nproc)" --target "${@:4}"
}

while read -r version commit; do
  echo "release $version"
  release=$("$here/build.sh" "$commit")
  compile "$release" "$release/prefix" templates templates
  compile "$release" "$today" recompiled all
  RELEASE=$release TODAY=$today PYTHONPATH=$here:$here/../support \
    python3 -B -m unittest release_test "$@" </dev/null
done < <(grep -v '^#' "$here/releases.txt")
