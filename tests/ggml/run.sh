#!/usr/bin/env bash
# Tests the ggml backend under conda-forge's stock llama.cpp. It uses the build of tests/run.sh, for
# the CUDA stand-in. With --whole, it runs all of test-backend-ops, every model on every device, and
# SmolLM2. Other arguments go to unittest.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ ${1:-} == --whole ]]; then
  export GGML_TESTS=whole
  shift
fi
if ! command -v micromamba >/dev/null; then
  echo "$0: install micromamba, to fetch llama.cpp's programs" >&2
  exit 1
fi
export BACKPLANE_BUILD=${BACKPLANE_BUILD:-$PWD/build}
work=$PWD/build-ggml
sdk/dependencies.sh tests
sdk/hosts/ggml/setup.sh -DBUILD_TESTING=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
[[ -z ${GGML_TESTS:-} ]] || sdk/hosts/ggml/model.sh F16 Q8_0 Q4_0 Q4_K_M
"$work/venv/bin/pip" install -q numpy pyyaml tqdm

# conda-forge has no test-backend-ops.
[[ -x $work/test-backend-ops ]] ||
  c++ -std=c++17 -O1 -w "$work/source/tests/test-backend-ops.cpp" -o "$work/test-backend-ops" \
    -I"$work/llama/include" -L"$work/llama/lib" -Wl,-rpath,"\$ORIGIN/llama/lib" \
    -Wl,--allow-shlib-undefined -lggml -lggml-base -lggml-cpu
c++ -shared -fPIC tests/ggml/flush_log.cpp -o "$work/flush_log.so"
PYTHONPATH=$PWD/tests/support:$work/source/gguf-py \
  "$work/venv/bin/python" -B -m unittest discover -v -s tests/ggml -p '*_test.py' "$@"
