#!/usr/bin/env bash
# Installs what is missing, builds Backplane in build/, lists the devices, and trains a CNN on
# Fashion-MNIST. Arguments go to backplane-fashion.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
"$root/sdk/dependencies.sh"
"$root/sdk/build.sh" "$root/build" -DBUILD_TESTING=OFF >&2
"$root/build/bin/backplane" devices
"$root/build/bin/backplane-fashion" "$@"
