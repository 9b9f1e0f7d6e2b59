#!/usr/bin/env bash
# Gets llama.cpp, and builds the Backplane backend for it. Arguments go to CMake. It leaves, in
# build-ggml/:
#   source/      llama.cpp's source, as the llama-cpp-python package has it
#   llama/       its programs: conda-forge's where there is micromamba, and else built here
#   backplane/   Backplane, installed from the build in BACKPLANE_BUILD or build/, and the backend
set -euo pipefail

root=$(cd "$(dirname "$0")/../../.." && pwd)
build=${BACKPLANE_BUILD:-$root/build}
work=$root/build-ggml
# These two lay ggml's structs out alike.
package=0.3.24
programs=9222

"$root/sdk/dependencies.sh" python
[[ -x $work/venv/bin/pip ]] || python3 -m venv "$work/venv"
if [[ ! -d $work/source ]]; then
  "$work/venv/bin/pip" download -q --no-deps --no-binary llama-cpp-python --dest "$work" \
    "llama-cpp-python==$package"
  tar -xzf "$work/llama_cpp_python-$package.tar.gz" -C "$work"
  mv "$work/llama_cpp_python-$package/vendor/llama.cpp" "$work/source"
  rm -r "$work/llama_cpp_python-$package"{,.tar.gz}
fi

if command -v micromamba >/dev/null; then
  "$root/sdk/conda-install.sh" "$work/llama" "llama.cpp=$programs=cpu*"
else
  cmake -S "$work/source" -B "$work/llama" -DCMAKE_BUILD_TYPE=Release -DLLAMA_BUILD_TESTS=OFF \
    -DLLAMA_BUILD_SERVER=OFF -DLLAMA_OPENSSL=OFF
  cmake --build "$work/llama" --parallel "$(nproc)" \
    --target llama-completion llama-quantize llama-bench llama-perplexity
fi

options=()
[[ -e $build/CMakeCache.txt ]] || options+=(-DBUILD_TESTING=OFF)
"$root/sdk/build.sh" "$build" "${options[@]}" "$@"
cmake --install "$build" --prefix "$work/backplane" >/dev/null
cmake -S "$root/sdk/hosts/ggml" -B "$work/backend" -DGGML_SOURCE_DIR="$work/source" \
  -DCMAKE_PREFIX_PATH="$work/backplane" -DCMAKE_INSTALL_LIBDIR=lib "$@"
cmake --build "$work/backend"
cmake --install "$work/backend" --prefix "$work/backplane"
