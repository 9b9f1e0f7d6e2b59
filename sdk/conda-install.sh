#!/usr/bin/env bash
# Installs packages of conda-forge in FOLDER, unless it has exactly those already.
#
# Usage: sdk/conda-install.sh FOLDER PACKAGE...
set -euo pipefail

folder=${1:?usage: $0 FOLDER PACKAGE...}
shift
[[ -e $folder/complete && $(<"$folder/complete") == "$*" ]] && exit 0
if ! command -v micromamba >/dev/null; then
  echo "$0: install micromamba, to fetch $*" >&2
  exit 1
fi
rm -rf "$folder"
micromamba create -q -y -p "$folder" --override-channels -c conda-forge "$@"
echo "$*" >"$folder/complete"
