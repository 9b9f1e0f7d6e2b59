#!/usr/bin/env bash
# Compares Backplane's CPU plugin with llama.cpp's own CPU backend, built for this processor.
# Arguments go to llama.py.
set -euo pipefail
cd "$(dirname "$0")/../.."

sdk/hosts/ggml/setup.sh >&2
sdk/hosts/ggml/model.sh F16 Q8_0 Q4_0 Q4_K_M >&2
# conda-forge's build of that backend uses no more than SSE3.
cmake -S build-ggml/source -B build-ggml/native -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
  -DCMAKE_C_FLAGS=-w -DCMAKE_CXX_FLAGS=-w -DLLAMA_BUILD_COMMON=OFF >&2
cmake --build build-ggml/native --parallel "$(nproc)" --target ggml >&2
python3 -B tests/benchmarks/llama.py "$@"
