#!/usr/bin/env bash
# Installs what is missing of the packages that Backplane is built with. Where there is no apt, it
# prints what to install.
#
# Usage: sdk/dependencies.sh [tests] [python] [docs] [lint] [fuzz] [emulation]
set -euo pipefail

packages=(g++ cmake ninja-build ccache libboost-dev libspdlog-dev libtomlplusplus-dev libcli11-dev
  nlohmann-json3-dev libdnnl-dev libhwy-dev zlib1g-dev ocl-icd-opencl-dev libclblast-dev dataset-fashion-mnist)
for group in "$@"; do
  case $group in
    tests) packages+=(libgtest-dev libgmock-dev libbenchmark-dev libboost-context-dev oclgrind pocl-opencl-icd clang python3 xz-utils
      libopenmpi-dev openmpi-bin pkg-config dpkg-dev file git) ;;
    python) packages+=(python3-dev python3-venv) ;;
    docs) packages+=(doxygen) ;;
    lint) packages+=(shellcheck python3-venv git) ;;
    fuzz) packages+=(libclang-rt-dev) ;;
    emulation) packages+=(qemu-user) ;;
    *)
      echo "usage: $0 [tests] [python] [docs] [lint] [fuzz] [emulation]" >&2
      exit 2
      ;;
  esac
done

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
  echo "This system has no apt. If the build fails, install its versions of: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi
echo "Installing ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
