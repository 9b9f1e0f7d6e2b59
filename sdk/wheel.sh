#!/usr/bin/env bash
# Writes a manylinux wheel to dist/. It carries the libraries that its plugins link, so it installs
# on any Linux whose glibc and libstdc++ are as new as this machine's. Arguments go to `pip wheel`.
# The wheel is for the Python that PYTHON names, or else python3.
set -euo pipefail
cd "$(dirname "$0")/.."

sdk/dependencies.sh python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${PYTHON:-python3}" -m venv "$work/tools"
PATH=$work/tools/bin:$PATH
pip install -q 'auditwheel>=6.4' patchelf 'wheel>=0.46'

# Python calls the same compiler g++, under which name ccache would not find what it has compiled.
export CXX=${CXX:-c++}
options=(-Cbuild-dir=build-wheel)
command -v ccache >/dev/null && options+=(-Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache)
pip wheel -q --no-deps --wheel-dir "$work/plain" "${options[@]}" "$@" .

# auditwheel renames what it copies. A second OpenMP runtime would fight PyTorch's for the cores, so
# this one keeps its name: the loader then takes whichever of the two a process has already.
openmp=libgomp.so.1
auditwheel repair --exclude $openmp --zip-compression-level 0 --wheel-dir "$work/repaired" "$work"/plain/*.whl 2>"$work/log" ||
  { cat "$work/log" >&2 && false; }
wheel unpack --dest "$work/unpacked" "$work"/repaired/*.whl >/dev/null
root=$(echo "$work"/unpacked/*)
cp -L "$(c++ -print-file-name=$openmp)" "$root"/*.libs/

# The libraries' licences ask that their notices go with them.
notices=$(echo "$root"/*.dist-info)/licenses
mkdir -p "$notices"
for package in /usr/share/doc/{libdnnl-dev,libhwy-dev,libclblast-dev,ocl-icd-opencl-dev,libgomp1}; do
  if [[ -e $package/copyright ]]; then
    cp "$package/copyright" "$notices/${package##*/}"
  else
    echo "$0: $package has no notice; add that library's to the wheel before you pass it on" >&2
  fi
done

mkdir -p dist
wheel pack --dest-dir dist "$root"
